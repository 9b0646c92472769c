STRESS = .cache/stress
STRESS_TEST = $(GO) test -count=1 -v -timeout 90m -tags stress -exec '$(IN_LAB)' $(TESTFLAGS) ./tests/stress \
	-next-binary $(CURDIR)/$(STRESS)/next -race-binary $(CURDIR)/$(STRESS)/race

.PHONY: stress stress-short stress-tools

# The first line fetches the guest's kernel, because the lab has no network.
stress: stress-tools beds ## Kill, flood and starve a guard in a sealed lab, and show that nothing gets out
	$(AS_ROOT) tests/beds/kernel 6.12 bin/egressd version
	$(STRESS_TEST)

stress-short: stress-tools ## The same tests with smaller numbers, and no virtual machine
	$(STRESS_TEST) -short -skip Clock

stress-tools: test-deps build
	$(GO) build -ldflags '-X main.version=next' -o $(STRESS)/next ./cmd/egressd
	CGO_ENABLED=1 $(GO) build -race -o $(STRESS)/race ./cmd/egressd
