# Narrows the benchmarks: make bench ROWS='connect http'
ROWS ?=
BENCHFLAGS ?=
SRT_VERSION = 0.0.78
SRT_HOME = .cache/srt-$(SRT_VERSION)
SRT = $(SRT_HOME)/node_modules/@anthropic-ai/sandbox-runtime/dist/cli.js

.PHONY: bench

bench: test-deps build $(SRT) ## Time egressd beside its peers, in a sealed lab (ROWS=list names the rows)
	scripts/install-packages scripts/packages/bench.txt
	$(GO) build -o bin/bench ./tests/bench
	@$(IN_LAB) bin/bench -srt $(CURDIR)/$(SRT) $(BENCHFLAGS) $(ROWS)

$(SRT): | test-deps
	npm install --prefix $(SRT_HOME) --ignore-scripts --no-audit --no-fund @anthropic-ai/sandbox-runtime@$(SRT_VERSION)
