// Package kubernetes tests the chart on the cluster of tests/beds/kubernetes: make test-kubernetes.
package kubernetes
