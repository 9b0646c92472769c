.PHONY: test-imports

test-imports: test-deps build ## Hold import and check to the pinned agents' own schemas and matcher (installs them)
	tests/imports/install .cache/imports
	EGRESSD_BINARY=$(CURDIR)/bin/egressd EGRESSD_PACKAGES=$(CURDIR)/.cache/imports/node_modules \
		$(GO) test -count=1 -tags imports $(TESTFLAGS) ./tests/imports
