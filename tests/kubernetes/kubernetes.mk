IMAGE ?= localhost/egressd:dev
IMAGE_ARCH ?= $(shell $(GO) env GOARCH)
# For tests/beds/kubernetes: make test-kubernetes CLUSTER='--guest 6.12 --systemd'
CLUSTER ?=
IN_CLUSTER = $(AS_ROOT) "$(CURDIR)/tests/beds/kubernetes" --image "$(CURDIR)/dist/egressd-image.tar" $(CLUSTER)

.PHONY: image kubernetes-deps test-kubernetes bench-kubernetes

image: ## Write the image for Kubernetes to dist/egressd-image.tar
	mkdir -p dist
	GOOS=linux GOARCH=$(IMAGE_ARCH) $(GO) build -trimpath -ldflags '$(LDFLAGS)' -o .cache/image/usr/bin/ ./cmd/egressd-kube
	scripts/pack-image .cache/image $(IMAGE) $(IMAGE_ARCH) dist/egressd-image.tar egressd-kube

kubernetes-deps:
	scripts/install-packages tests/kubernetes/packages.txt

test-kubernetes: kubernetes-deps image ## Test the chart on a real cluster of two nodes (needs micromamba)
	$(GO) test -count=1 -timeout 40m -tags kubernetes -exec '$(IN_CLUSTER)' $(TESTFLAGS) ./tests/kubernetes

bench-kubernetes: kubernetes-deps image ## Measure pod starts, memory and policy changes on that cluster
	$(GO) test -timeout 40m -tags kubernetes -exec '$(IN_CLUSTER)' -run '^$$' -bench . -benchtime 1x $(TESTFLAGS) ./tests/kubernetes
