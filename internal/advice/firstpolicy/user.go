package firstpolicy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxOutput = 4 << 20
	// pipeGrace is how long a tool's output may stay open after the tool has ended.
	pipeGrace = time.Second
)

// offline stops tools from fetching a toolchain or news of updates just to print a setting.
var offline = []string{
	"GOTOOLCHAIN=local", "COREPACK_ENABLE_NETWORK=0", "NPM_CONFIG_UPDATE_NOTIFIER=false", "PIP_DISABLE_PIP_VERSION_CHECK=1",
}

var errNotInstalled = errors.New("not installed")

// User is whose tools are asked. The agent may have edited them and their settings, so they
// never run as root, and root reads none of those files.
type User struct {
	Name string
	// Credential is what to switch to. It is nil to stay as this process is, which must not be root.
	Credential *syscall.Credential
	Env        []string
}

func (u User) getenv(name string) string {
	for _, variable := range slices.Backward(u.Env) {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

func (u User) inHome(path string) string { return filepath.Join("/", u.getenv("HOME"), path) }

// lookPath searches the user's PATH, less any relative folder, which would be the agent's project.
func (u User) lookPath(program string) (string, error) {
	for _, dir := range append(filepath.SplitList(u.getenv("PATH")), u.inHome(".local/bin")) {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(dir) {
			return path, nil
		}
	}
	return "", errNotInstalled
}

// readFile reads with the user's rights.
func (u User) readFile(ctx context.Context, path string) (string, error) {
	return u.execute(ctx, "/bin/cat", "--", path)
}

// run returns what a command line, split at spaces, prints.
func (u User) run(ctx context.Context, commandLine string) (string, error) {
	words := strings.Fields(commandLine)
	path, err := u.lookPath(words[0])
	if err != nil {
		return "", err
	}
	output, err := u.execute(ctx, path, words[1:]...)
	if err != nil {
		return "", fmt.Errorf("`%s` failed as the user %s (%w)", commandLine, u.Name, err)
	}
	return output, nil
}

func (u User) execute(ctx context.Context, path string, args ...string) (string, error) {
	if u.Credential == nil && os.Geteuid() == 0 || u.Credential != nil && u.Credential.Uid == 0 {
		return "", errors.New("tools never run as root")
	}
	var output limitedBuffer
	cmd := exec.CommandContext(ctx, path, args...)
	// Not in the current folder: a project's own settings can name any host, and make yarn run any code.
	cmd.Dir, cmd.Env, cmd.Stdout = "/", slices.Concat(u.Env, offline), &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.Credential, Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeGrace
	err := cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay): // it answered, and left a daemon behind
		return output.text.String(), nil
	case ctx.Err() != nil:
		return "", errors.New("no answer in time")
	}
	return "", err
}

type limitedBuffer struct{ text bytes.Buffer }

func (b *limitedBuffer) Write(data []byte) (int, error) {
	if b.text.Len()+len(data) > maxOutput {
		return 0, errors.New("too much output")
	}
	return b.text.Write(data)
}
