package main

func runSandboxStage() {}
