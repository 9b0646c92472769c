package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/advice/report"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
)

func (f *runFlags) wantsOutcome() bool { return f.failOnDeny || f.reportPath != "" }

// outcomeSince reads from the history of a guard that the command joined. It fails if the daemon
// is not there to have kept that history, as a refusal could then pass unseen.
func outcomeSince(guard registry.Entry, started time.Time) (*report.Outcome, error) {
	if _, err := control.Call(guard, control.Request{Op: control.OpTail}); err != nil { // this brings the history up to date
		return nil, fmt.Errorf("what was refused cannot be told: %w", err)
	}
	owner, _ := guard.Owner()
	return report.ReadOutcome(history.Guard{Cgroup: guard.Name, UID: owner.UID}.In(history.Root), history.Window{Since: started})
}

// conclude writes the report, and returns the status for a command that ended with status.
func (f *runFlags) conclude(status int, outcome *report.Outcome, file *reportFile) (int, error) {
	if file != nil {
		var text bytes.Buffer
		if err := errors.Join(outcome.WriteReport(&text), file.write(text.Bytes())); err != nil {
			return failIfSucceeded(status, exitRunFailed), fmt.Errorf("writing the report: %w", err)
		}
	}
	if f.failOnDeny && outcome.Refused() {
		return failIfSucceeded(status, 1), nil
	}
	return status, nil
}

// failIfSucceeded lets the command's own failure go before egressd's.
func failIfSucceeded(status, failure int) int {
	if status == 0 {
		return failure
	}
	return status
}

// reportFile is where --report goes. It is opened before the command starts, so that a bad path
// costs no work, and so that the command cannot point the path elsewhere.
type reportFile struct {
	user   caller
	file   *os.File
	folder *os.Root // nil for a device or a pipe
	name   string
}

var standardStreams = map[string]*os.File{"/dev/stdout": os.Stdout, "/dev/stderr": os.Stderr}

// openReport returns nil for an empty path.
func openReport(user caller, path string) (_ *reportFile, err error) {
	if path == "" {
		return nil, nil
	}
	r := &reportFile{user: user, file: standardStreams[path], name: filepath.Base(path)}
	if r.file != nil {
		return r, nil
	}
	// O_NONBLOCK refuses a FIFO that nobody reads. A link could be one that an earlier agent left.
	r.file, err = user.open(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0o644)
	if err != nil {
		return nil, fmt.Errorf("--report: %w", err)
	}
	if info, err := r.file.Stat(); err != nil || !info.Mode().IsRegular() {
		return r, err
	}
	return r, user.do(func() (err error) {
		r.folder, err = os.OpenRoot(filepath.Dir(path))
		return err
	})
}

// write replaces whatever the command has left at the path, a forged report included.
func (r *reportFile) write(text []byte) error {
	if r.folder == nil {
		_, err := r.file.Write(text)
		return err
	}
	return r.user.do(func() error {
		opened, openedErr := r.file.Stat()
		named, namedErr := r.folder.Lstat(r.name)
		if openedErr != nil || namedErr != nil || !os.SameFile(opened, named) {
			return renameio.WriteFile(r.name, text, 0o644, renameio.WithRoot(r.folder))
		}
		_, err := r.file.WriteAt(text, 0)
		return errors.Join(err, r.file.Truncate(int64(len(text))))
	})
}
