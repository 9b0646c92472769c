GUEST_ARCH ?= amd64
GUEST = .cache/guest/$(GUEST_ARCH)
IN_GUESTS = $(AS_ROOT) BED_ARCH=$(GUEST_ARCH) "GUESTS=$(GUESTS)"

.PHONY: test-guests test-arm64 bench-guests guest-programs

guest-programs:
	GOARCH=$(GUEST_ARCH) $(GO) test -c -tags guest -ldflags '-s -w' -o $(GUEST)/guest.test ./tests/guest
	GOARCH=$(GUEST_ARCH) $(GO) build -trimpath -ldflags '$(LDFLAGS)' -o $(GUEST)/ ./cmd/egressd ./tests/guest/agent
	GOARCH=$(if $(filter arm64,$(GUEST_ARCH)),arm,386) $(GO) build -ldflags '-s -w' -o $(GUEST)/agent32 ./tests/guest/agent

# GUESTS narrows it: make test-guests GUESTS=6.12:lsm
test-guests: beds guest-programs ## Test the machine-wide hooks at each level, under QEMU
	$(IN_GUESTS) tests/guest/run $(GUEST) $(TESTFLAGS:-v=-test.v)

test-arm64: ## The same on arm64, where Linux 6.1 has no machine-wide hooks
	scripts/install-packages scripts/packages/arm64.txt
	$(MAKE) test-guests GUEST_ARCH=arm64 GUESTS='6.1:cgroup-only 6.12:lsm 6.12:fmod_ret'

bench-guests: GUESTS = 6.12:lsm
bench-guests: beds guest-programs ## Count the instructions that those hooks cost a process outside every guard
	$(IN_GUESTS) BED_COUNT=1 tests/guest/run $(GUEST) -test.run '^$$' -test.bench . -test.benchtime 100x
