// Package sandbox starts a command inside a guarded cgroup, and closes the ways
// out that are not sockets to the network.
//
// Three processes take part. The supervisor is the caller of Run: it stays
// outside, and stands for the command towards the shell. The init is egressd
// executed again, as PID 1 of new PID and mount namespaces inside the cgroup:
// it keeps mounts up to date, and reaps. The command is its child, with no
// privileges. When the init ends the kernel kills all that is left. The init
// ends with the supervisor, or soon after the command.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

// The statuses that env(1) has for a command that did not run.
const (
	statusFailed        = 125
	statusCannotExecute = 126
	statusNotFound      = 127
)

// initName is the init's argv[0].
const initName = "egressd-init"

var errNoCommand = errors.New("no command: give one after --")

// Spec says what to run, and where.
type Spec struct {
	Args []string
	// User is a name or number. If empty it is the user behind sudo, else nobody.
	User string
	// Group is the guarded cgroup.
	Group cgroup.Group
	// Shared says that others use Group too, so the command gets a group of its
	// own below it for as long as it runs.
	Shared bool
	// Init, if set, was started in Group, which is not Shared. Otherwise Run starts one.
	Init *Init
	// EditEnv, if set, turns the caller's environment into the command's. No process
	// that the command can see in /proc has a value that it took out.
	EditEnv func(env []string) []string
	// Files are shown read-only inside, by absolute path. A path that is missing
	// must not lie in a folder to which the user can write.
	Files map[string][]byte
	// Rights are those of a caller who must learn nothing of the folders that are closed to
	// them. A path of Files in such a folder is left out. The zero value is root's.
	Rights syscall.Credential
	// Emptied holds folders that look empty inside, if they exist.
	Emptied []string
	// Notify, if set, gets each sentence that the user should read.
	Notify func(string)
	// Continued, if set, is called when this process is continued after a stop. The
	// command stays stopped until it returns.
	Continued func()
}

// ignoredAtStart holds the signals that egressd's caller had it ignore, as nohup does.
var ignoredAtStart []syscall.Signal

// Main must be the first call in main. In the init it does not return.
func Main() {
	// sudo lets its caller choose arguments, but not a process id.
	if os.Getpid() == 1 && len(os.Args) == 1 && os.Args[0] == initName {
		syscall.Exit(runInit()) // os.Exit would sleep for a second under the race detector
	}
	for _, sig := range []syscall.Signal{unix.SIGHUP, unix.SIGINT} {
		if signal.Ignored(sig) {
			ignoredAtStart = append(ignoredAtStart, sig)
		}
	}
}

// Run runs the command, and returns once it and all that it started have ended.
// The status is the command's, or 128 plus the signal that killed it. If it did
// not start, the status is 125, 126 or 127 and err says why. Meanwhile the
// signals that this process gets go to the command.
func Run(spec Spec) (status int, err error) {
	p, err := newPlan(spec)
	if err != nil {
		return statusFailed, err
	}
	group := spec.Group
	if spec.Shared {
		if group, err = spec.Group.NewJob(); err != nil {
			return statusFailed, err
		}
		defer func() { err = errors.Join(err, group.Destroy()) }()
	}
	init := spec.Init
	if init == nil {
		if init, err = StartInit(group); err != nil {
			return statusFailed, err
		}
	}
	defer init.socket.Close()
	return supervise(p, init, group, spec)
}

// Nested replaces this process, which is under the guard already, with the
// command. It returns only if that fails.
func Nested(args []string) (status int, err error) {
	if len(args) == 0 {
		return statusFailed, errNoCommand
	}
	env := os.Environ()
	return execute(args, env, func(path string, args []string) error { return syscall.Exec(path, args, env) })
}

// Caller returns the user and the environment that Run gives a command when no
// user is named.
func Caller() (name string, cred syscall.Credential, env []string, err error) {
	who, err := chooseAccount("")
	if err != nil {
		return "", cred, nil, err
	}
	env, err = environment(who, findSudo())
	return who.Name, who.rights(), env, err
}

// newPlan settles everything that depends on the world outside the sandbox.
func newPlan(spec Spec) (plan, error) {
	if len(spec.Args) == 0 {
		return plan{}, errNoCommand
	}
	who, err := chooseAccount(spec.User)
	if err != nil {
		return plan{}, err
	}
	dir, err := unix.Getwd()
	if err != nil {
		return plan{}, fmt.Errorf("the working directory is gone: change to another: %w", err)
	}
	sudo := findSudo()
	env, err := environment(who, sudo)
	if err != nil {
		return plan{}, err
	}
	if spec.EditEnv != nil {
		env = spec.EditEnv(env)
	}
	sudo.giveTerminal(who)
	return plan{
		Args: spec.Args, Env: env, Dir: dir, Account: who, Ignored: ignoredAtStart,
		Files: spec.Files, Rights: spec.Rights, Emptied: spec.Emptied,
	}, nil
}
