# Where the agents are installed: about 800 MB, which every user must be able to read.
EGRESSD_AGENTS ?= /var/tmp/egressd-agents

.PHONY: test-agents

test-agents: test-deps build ## Run Claude Code, Codex and everyday tools under a guard (installs them; not part of CI)
	scripts/install-packages tests/agents/packages.txt
	tests/agents/install '$(EGRESSD_AGENTS)'
	$(GO) test -count=1 -timeout 20m -tags agents -exec '$(IN_LAB) "EGRESSD_AGENTS=$(EGRESSD_AGENTS)"' $(TESTFLAGS) ./tests/agents
