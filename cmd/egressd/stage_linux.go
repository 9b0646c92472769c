package main

import (
	"github.com/egressd/egressd/internal/doctor"
	"github.com/egressd/egressd/internal/sandbox"
)

// runStage does not return in a process that egressd started to play one part for it.
func runStage() {
	sandbox.Main()
	doctor.ProbeMain()
}
