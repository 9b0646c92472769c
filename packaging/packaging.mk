PREFIX ?= /usr/local
DESTDIR ?=
ARCHES ?= amd64 arm64
KERNELS ?= 6.1 6.12
DIST ?= dist
CONTAINER_TOOLS ?= /var/tmp/egressd-container-tools
# A tag v1.2.3 gives 1.2.3, and five commits later 1.2.3+5.gabcdef0. With no tag, the commit's time keeps the order.
PACKAGE_VERSION ?= $(shell echo '$(VERSION)' | sed -nE '/^v?[0-9]+\.[0-9]/{s/^v//; s/-(alpha|beta|rc)/~\1/; s/-/+/; s/-/./g; p; q}; \
	s/.*/0~$(shell TZ=UTC git log -1 --format=%cd --date=format-local:%Y%m%d%H%M%S 2>/dev/null).&/; s/-/./g; p')

.PHONY: package install uninstall beds test-systemd test-devcontainers test-kernels

package: $(addprefix package-,$(ARCHES)) ## Write a deb and an rpm for each of ARCHES to dist/

package-%: build cross-linux-% $(TOOLS)/nfpm
	rm -rf .cache/stage/$*
	packaging/stage .cache/stage/$* /usr bin/linux-$*/egressd
	mkdir -p $(DIST)
	for format in deb rpm; do \
		ARCH=$* PACKAGE_VERSION='$(PACKAGE_VERSION)' STAGE=.cache/stage/$* \
			$(TOOLS)/nfpm package --config packaging/nfpm.yaml --packager $$format --target $(DIST)/ || exit; \
	done

# sudo's PATH seldom has Go. `make && sudo make install` then installs what make built.
install: $(if $(shell command -v $(GO)),build) ## Install below PREFIX, with the units and the manual
	@test -x bin/egressd || { echo 'Go is not on the PATH: run make as yourself, then sudo make install' >&2; exit 2; }
	packaging/stage '$(DESTDIR)' '$(PREFIX)' bin/egressd
	$(if $(DESTDIR),,EGRESSD='$(PREFIX)/bin/egressd' packaging/scripts/postinstall)

uninstall: ## Lift every guard and remove what install put there, except the policy
	$(if $(DESTDIR),,EGRESSD='$(PREFIX)/bin/egressd' packaging/scripts/preremove remove)
	rm -f '$(DESTDIR)/etc/sudoers.d/egressd'
	cd '$(DESTDIR)$(PREFIX)' && rm -rf bin/egressd $(patsubst packaging/systemd/%,lib/systemd/system/%,$(wildcard packaging/systemd/*)) \
		lib/sysusers.d/egressd.conf lib/tmpfiles.d/egressd.conf share/doc/egressd share/man/man1/egressd*.1.gz \
		share/bash-completion/completions/egressd share/fish/vendor_completions.d/egressd.fish share/zsh/site-functions/_egressd
	$(if $(DESTDIR),,packaging/scripts/postremove remove)

beds: ## Build the systems and fetch the kernels that the next three targets use
	scripts/install-packages scripts/packages/beds.txt
	$(AS_ROOT) tests/beds/prepare

test-systemd: beds ## Test the packages under real systemd, Docker and Podman
	rm -rf .cache/packages
	$(MAKE) package-amd64 DIST=.cache/packages/old VERSION=0~old PACKAGE_VERSION=0~0
	$(MAKE) package-amd64 DIST=.cache/packages/new
	$(GO) test -count=1 -timeout 20m -tags systemd -exec '$(AS_ROOT) "EGRESSD_PACKAGES=$(CURDIR)/.cache/packages"' $(TESTFLAGS) ./tests/systemd

test-devcontainers: beds ## Test the recipes for Compose and dev containers (needs micromamba and npm)
	tests/systemd/install-tools '$(CONTAINER_TOOLS)'
	rm -rf .cache/packages
	$(MAKE) package-amd64 DIST=.cache/packages/new
	$(GO) test -count=1 -tags systemd,devcontainers -run Recipe $(TESTFLAGS) ./tests/systemd \
		-exec '$(AS_ROOT) "EGRESSD_PACKAGES=$(CURDIR)/.cache/packages" "CONTAINER_TOOLS=$(CONTAINER_TOOLS)"'

test-kernels: beds ## Run the kernel tests on Debian's 6.1 and 6.12, under QEMU
	status=0; for series in $(KERNELS); do \
		$(GO) test -count=1 -v -exec '$(AS_ROOT) "$(CURDIR)/tests/beds/kernel" '$$series $(TESTFLAGS) ./loader/... || status=1; \
	done; exit $$status
