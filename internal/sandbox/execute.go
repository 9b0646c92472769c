package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// execute finds args[0] as execvp(3) does, with the PATH in env and the calling
// thread's access to files, and hands it to start.
func execute(args, env []string, start func(path string, args []string) error) (status int, err error) {
	var cause error = unix.ENOENT
	for _, path := range candidates(args[0], env) {
		err := start(path, args)
		if errors.Is(err, unix.ENOEXEC) {
			err = start("/bin/sh", append([]string{"/bin/sh", path}, args[1:]...))
		}
		if err == nil {
			return 0, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			cause = err
		}
	}
	if errors.Is(cause, fs.ErrNotExist) {
		return statusNotFound, fmt.Errorf("%q: command not found: check its name and PATH, and that its user may read the folder", args[0])
	}
	return statusCannotExecute, fmt.Errorf("%q cannot be executed: %w", args[0], cause)
}

// candidates lists the files that name may mean, in order.
func candidates(name string, env []string) []string {
	if name == "" || strings.Contains(name, "/") {
		return []string{name}
	}
	search, isSet := LookUpVariable(env, "PATH")
	if !isSet {
		search = defaultPath
	}
	var paths []string
	for dir := range strings.SplitSeq(search, ":") {
		if dir == "" {
			dir = "."
		}
		if info, err := os.Stat(dir + "/" + name); err == nil && !info.IsDir() {
			paths = append(paths, dir+"/"+name)
		}
	}
	return paths
}
