package main

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/registry"
)

// chooseSources settles where a run's policy comes from, now and at each reload, and returns who
// the run will belong to.
func (f *runFlags) chooseSources(cmd *cobra.Command, user caller) (registry.Owner, error) {
	dir, err := workingFolder()
	owner := registry.Owner{UID: user.uid(), Rights: user.rights, IsMember: user.isMember, Name: f.name, Folder: dir, PID: os.Getpid()}
	if err != nil {
		return owner, err
	}
	files := runFiles{open: os.OpenFile}
	if len(f.policy.Files) == 0 {
		p, err := findProject(user, dir)
		if err != nil {
			return owner, err
		}
		tellAll(cmd.ErrOrStderr(), p.mismatches())
		owner.Project, f.policy.Copies = p.path, []config.Copy{p.source()}
		if err := config.CheckRootOnly(config.DefaultPath); err == nil || errors.Is(err, fs.ErrNotExist) {
			f.policy.RootOnly = true
			return owner, nil
		}
		f.policy.Files = []string{config.DefaultPath}
	} else if user.isMember {
		files.open = user.open
	}
	owner.ReadOnce = files.readFirst(f.policy.Files)
	f.policy.Open = files.reopen
	return owner, nil
}

// runFiles reads a run's policy files. One that only root can change is read again at each reload.
// Any other could be widened by the agent, so its first content stands for the whole run. So does
// that of a stream, which can be read only once whoever owns it.
type runFiles struct {
	open  foreign.Opener
	first map[string]firstRead
}

type firstRead struct {
	content []byte
	err     error
}

// readFirst returns the SHA-256 of each file that will not be read again.
func (r *runFiles) readFirst(paths []string) map[string][]byte {
	r.first = map[string]firstRead{}
	sums := map[string][]byte{}
	for _, path := range paths {
		path, _ = filepath.Abs(path) // the working folder has been found
		if _, isRepeat := r.first[path]; isRepeat {
			continue
		}
		// The read comes first, so that root's check tells a member nothing of a path that is closed to them.
		if content, err := foreign.ReadFileWith(r.open, path); err != nil || foreign.IsStream(path) || config.CheckRootOnly(path) != nil {
			sum := sha256.Sum256(content)
			r.first[path], sums[path] = firstRead{content, err}, sum[:]
		}
	}
	return sums
}

// reopen stands in for os.OpenFile.
func (r *runFiles) reopen(path string, flag int, perm os.FileMode) (*os.File, error) {
	first, isKept := r.first[path]
	if !isKept {
		if err := config.CheckRootOnly(path); err != nil {
			return nil, err
		}
		return r.open(path, flag, perm)
	}
	if first.err != nil {
		return nil, first.err
	}
	fd, err := unix.MemfdCreate("policy", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	if _, err := file.WriteAt(first.content, 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
