//go:build unix

package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is Linux's limit on the symbolic links in one path.
const maxLinks = 40

// checkRootOnly refuses all but a regular file that only root can change or replace. As only
// root can then alter what the path names, nobody can swap it before it is opened.
func (m machine) checkRootOnly(path string) error {
	// An absent file is reported as such, whoever owns its folders.
	if info, err := os.Stat(path); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return errors.New("not a regular file, so it could not be read again; name a file that root owns")
	}
	folder, rest := "/", path
	for links := 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		step := filepath.Join(folder, name)
		info, err := os.Lstat(step)
		if err != nil {
			return err
		}
		if err := m.checkStep(step, info); err != nil {
			return fmt.Errorf("anyone but root who can change a policy could widen it, and %w", err)
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			folder = step
			continue
		}
		target, err := os.Readlink(step)
		if links++; err != nil || links > maxLinks {
			return errors.Join(err, syscall.ELOOP)
		}
		if rest = target + "/" + rest; filepath.IsAbs(target) {
			folder = "/"
		}
	}
	return nil
}

// checkStep needs no look at access control lists: the group's bits show their mask.
func (m machine) checkStep(path string, info fs.FileInfo) error {
	elsewhere := ", or keep the policy in /etc/egressd"
	if strings.HasPrefix(DefaultPath, path) || filepath.Dir(path) == filepath.Dir(DefaultPath) {
		elsewhere = ""
	}
	if uid, _ := owner(info); uid != 0 && uid != m.admin {
		return fmt.Errorf("%s belongs to user %d; give it to root with chown%s", path, uid, elsewhere)
	}
	// In a sticky folder, such as /tmp, only its owner can replace an entry.
	isSticky := info.IsDir() && info.Mode()&fs.ModeSticky != 0
	if info.Mode().Perm()&0o022 != 0 && !isSticky && info.Mode()&fs.ModeSymlink == 0 {
		return fmt.Errorf("%s is writable by its group or by others; use chmod go-w%s", path, elsewhere)
	}
	return nil
}

func owner(info fs.FileInfo) (uid, gid uint32) {
	stat := info.Sys().(*syscall.Stat_t) // always so on Unix
	return stat.Uid, stat.Gid
}
