//go:build !linux

package main

// runSandboxStage has nothing to do: only Linux has the sandbox.
func runSandboxStage() {}
