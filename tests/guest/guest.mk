GUEST = .cache/guest

.PHONY: test-guests bench-guests guest-programs

guest-programs: build
	$(GO) test -c -tags guest -ldflags '-s -w' -o $(GUEST)/guest.test ./tests/guest
	$(GO) build -ldflags '-s -w' -o $(GUEST)/agent ./tests/guest/agent
	GOARCH=386 $(GO) build -ldflags '-s -w' -o $(GUEST)/agent32 ./tests/guest/agent

# GUESTS narrows it: make test-guests GUESTS=6.12:lsm
test-guests: beds guest-programs ## Test the machine-wide hooks at each level, under QEMU
	$(AS_ROOT) "GUESTS=$(GUESTS)" tests/guest/run $(GUEST) bin/egressd $(TESTFLAGS:-v=-test.v)

bench-guests: beds guest-programs ## Count the instructions that those hooks cost a process outside every guard
	$(AS_ROOT) BED_COUNT=1 GUESTS=6.12:lsm tests/guest/run $(GUEST) bin/egressd -test.run '^$$' -test.bench . -test.benchtime 5000x
