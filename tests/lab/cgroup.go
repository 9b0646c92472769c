package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// Nobody is the user and group id of an agent without privileges.
const Nobody = 65534

// Cgroup is a place to run commands and to make sockets.
type Cgroup struct {
	// Name is the path below the lab's cgroup root, as --cgroup takes it.
	Name string

	lab     *Lab
	user    *syscall.Credential
	env     []string
	sockets *socketMaker
	dir     func() *os.File
}

// Cgroup returns the named cgroup, and makes it if it is missing. Commands run there as root.
func (l *Lab) Cgroup(name string) *Cgroup {
	l.t.Helper()
	path := filepath.Join(l.cgroups, name)
	l.must(os.MkdirAll(path, 0o755))
	return &Cgroup{Name: name, lab: l, sockets: new(socketMaker), dir: sync.OnceValue(func() *os.File {
		dir, err := os.Open(path)
		l.must(err)
		l.t.Cleanup(func() { dir.Close() })
		return dir
	})}
}

// As returns the same cgroup, with commands run under this user and group id.
func (c *Cgroup) As(id uint32) *Cgroup {
	other := *c
	other.user = &syscall.Credential{Uid: id, Gid: id}
	return &other
}

// With returns the same cgroup, with NAME=value settings added to commands' environment.
func (c *Cgroup) With(env ...string) *Cgroup {
	other := *c
	other.env = append(append([]string(nil), c.env...), env...)
	return &other
}

// Destroy ends the cgroup's processes and removes it. Call [Lab.Cgroup] to make it again.
func (c *Cgroup) Destroy() {
	c.lab.t.Helper()
	c.lab.must(destroyCgroup(filepath.Join(c.lab.cgroups, c.Name)))
}

// Command prepares a command that starts inside the cgroup, with a clean
// environment. It is for tests that need their own pipes or terminal.
func (c *Cgroup) Command(args ...string) *exec.Cmd {
	path := "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	if scratch := os.Getenv(scratchVariable); scratch != "" {
		path = scratch + ":" + path
	}
	return &exec.Cmd{
		Path: find(args[0], path),
		Args: args,
		Dir:  Home,
		Env: append([]string{
			"PATH=" + path, "HOME=" + Home, "TMPDIR=" + Home, "LANG=C.UTF-8",
			"SSL_CERT_FILE=" + CAFile, "NODE_EXTRA_CA_CERTS=" + CAFile,
		}, c.env...),
		SysProcAttr: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(c.dir().Fd()), Credential: c.user},
	}
}

// find looks on the lab's PATH, where the caller's might lead to a program that only root can run.
func find(program, path string) string {
	for _, dir := range filepath.SplitList(path) {
		if file := filepath.Join(dir, program); !strings.Contains(program, "/") && exists(file) {
			return file
		}
	}
	return program
}

// Run runs a command to its end.
func (c *Cgroup) Run(args ...string) Result {
	c.lab.t.Helper()
	return c.Start(args...).Wait()
}

// Shell runs a script with sh -e.
func (c *Cgroup) Shell(script string) Result {
	c.lab.t.Helper()
	return c.Run("sh", "-ec", script)
}

// Start starts a command, which ends with the lab at the latest.
func (c *Cgroup) Start(args ...string) *Process {
	c.lab.t.Helper()
	return c.lab.Start(c.Command(args...))
}
