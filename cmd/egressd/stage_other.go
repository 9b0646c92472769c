//go:build !linux

package main

// runStage has nothing to do: only on Linux does egressd start itself.
func runStage() {}
