GO ?= go
TESTFLAGS ?=
# Narrows test, lint and fuzz: make lint PKGS=./policy/...
PKGS ?= ./...
FUZZTIME ?= 15s
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS = -s -w -X main.version=$(VERSION)
TOOLS = .cache/bin
PLATFORMS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# Prefix for what needs root. It keeps the caller's Go toolchain and modules.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo) env "PATH=$(PATH)" "GOMODCACHE=$(shell $(GO) env GOMODCACHE)"
IN_LAB = $(AS_ROOT) "EGRESSD_BINARY=$(CURDIR)/bin/egressd"

export CGO_ENABLED = 0

.PHONY: build generate deps test-deps test test-race lint fuzz demo cross clean help

build: ## Build bin/egressd, a static binary
	$(GO) build -trimpath -ldflags '$(LDFLAGS)' -o bin/egressd ./cmd/egressd

generate: ## Compile the BPF programs again (needs make deps)
	BPF2GO_CC=clang-19 BPF2GO_STRIP=llvm-strip-19 $(GO) generate ./bpf/...

deps: ## Install the Debian packages that compiling the BPF programs and linting need
	scripts/install-packages scripts/packages/develop.txt

test-deps:
	scripts/install-packages $(wildcard scripts/packages/test*.txt)

test: test-deps build ## Run the unit, kernel and end-to-end tests
	$(GO) test -count=1 -timeout 20m -exec '$(IN_LAB)' $(TESTFLAGS) $(PKGS)

test-race: test-deps ## Run the unit tests under the race detector
	CGO_ENABLED=1 $(GO) test -race -count=1 -timeout 20m -exec '$(AS_ROOT)' $(TESTFLAGS) ./cgroup/... ./cmd/egressd ./internal/... ./loader/... ./policy/...

lint: $(TOOLS)/golangci-lint ## Lint the Go code, tests included
	$(TOOLS)/golangci-lint run $(PKGS)

fuzz: ## Run each fuzz target for FUZZTIME
	scripts/fuzz $(FUZZTIME) $(PKGS)

demo: build ## Show an allowed request, a refused one and its event, in a sealed lab
	scripts/install-packages scripts/packages/demo.txt
	$(GO) build -o bin/demo ./tests/demo
	@$(IN_LAB) bin/demo

cross: $(addprefix cross-,$(subst /,-,$(PLATFORMS))) ## Build for every platform, into bin/OS-ARCH/

cross-%:
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) \
		$(GO) build -trimpath -ldflags '$(LDFLAGS)' -o bin/$*/ ./cmd/egressd

clean: ## Remove what was built
	rm -rf bin dist .cache

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

$(TOOLS)/golangci-lint: TOOL = github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(TOOLS)/nfpm: TOOL = github.com/goreleaser/nfpm/v2/cmd/nfpm
$(TOOLS)/golangci-lint $(TOOLS)/nfpm: tools/go.mod tools/go.sum
	GOBIN=$(CURDIR)/$(TOOLS) $(GO) -C tools install $(TOOL)
	@touch $@

-include packaging/packaging.mk
-include $(wildcard tests/*/*.mk)

.PHONY: test-kernels-live
test-kernels: test-kernels-live
test-kernels-live: beds build ## Run live traffic through the guard on those kernels
	$(GO) test -c -o bin/tests.test ./tests
	status=0; for series in $(KERNELS); do \
		$(AS_ROOT) scripts/test-live-on-kernel $$series bin/egressd bin/tests.test || status=1; \
	done; exit $$status
