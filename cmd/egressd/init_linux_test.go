package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestInitPrintsAPolicyWithoutRunningToolsAsRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("dropping privileges needs root: use make test")
	}
	bin := t.TempDir()
	const standIn = "#!/bin/sh\necho https://me:s3cret@u$(/usr/bin/id -u).example/; echo off\n"
	if err := errors.Join(
		os.Chmod(filepath.Dir(bin), 0o755), os.Chmod(bin, 0o755), os.WriteFile(filepath.Join(bin, "go"), []byte(standIn), 0o755),
	); err != nil {
		t.Fatal(err)
	}
	for sudoUID, host := range map[string]string{"4242": "u4242.example", "0": "u65534.example", "": "u65534.example"} {
		cmd := exec.Command("egressd", "init")
		cmd.Env = []string{"PATH=" + bin, "SUDO_UID=" + sudoUID}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		text, err := cmd.Output()
		if err != nil || !strings.Contains(string(text), `"`+host+`",`) || strings.Contains(string(text), "s3cret") {
			t.Fatalf("SUDO_UID=%s: %v\n%s", sudoUID, err, text)
		}
		file := filepath.Join(t.TempDir(), "policy.toml")
		if err := os.WriteFile(file, text, 0o644); err != nil {
			t.Fatal(err)
		}
		if findings, err := exec.Command("egressd", "check", file).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, findings)
		}
	}
}
