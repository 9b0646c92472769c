//go:build imports

package imports

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inPackages(path string) string { return filepath.Join(os.Getenv("EGRESSD_PACKAGES"), path) }

// egressd runs a command on a file given as standard input, and returns what it prints and its exit status.
func egressd(t *testing.T, command, format, file string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(t.Context(), os.Getenv("EGRESSD_BINARY"), command, "--format", format, "-")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(file), &out, &errs
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(t, err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func askSandboxRuntime(t *testing.T, task string, question, answer any) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "node", "testdata/srt.mjs", inPackages("@anthropic-ai/sandbox-runtime"), task)
	cmd.Stdin, cmd.Stderr = strings.NewReader(toJSON(t, question)), os.Stderr
	output, err := cmd.Output()
	must(t, err)
	must(t, json.Unmarshal(output, answer))
}

func toJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}
