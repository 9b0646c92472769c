package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/internal/sandbox"
)

func init() { register(newRunCommand) }

// exitRunFailed is the status with which env, too, says that it was not the command that failed.
const exitRunFailed = 125

type runFlags struct {
	guard  guardFlag
	policy policyFlags
	user   string
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command under a guard of its own, or inside a guarded cgroup",
		Long: "Run a command without privileges, in a sandbox, under a guard of its own. When the command\n" +
			"ends, what it left behind is killed and the guard is removed.\n\n" +
			"With --cgroup, run it under that cgroup's guard instead.",
		Example: "  sudo egressd run --preset claude -- claude\n  egressd run --cgroup agent.slice -- claude",
		Run: func(cmd *cobra.Command, args []string) {
			status, err := f.run(cmd, args)
			if err != nil {
				tell(cmd.ErrOrStderr(), "%v", err)
			}
			sandbox.Exit(status)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		tell(cmd.ErrOrStderr(), "%v", usageError(cmd, err))
		return exitStatus(exitRunFailed)
	})
	f.guard.add(cmd)
	f.policy.add(cmd)
	cmd.Flags().StringVar(&f.user, "user", "", "run as this `user` (default: the user behind sudo, else nobody)")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, args []string) (int, error) {
	switch {
	case len(args) == 0:
		return exitRunFailed, errors.New("give a command, as in `egressd run --preset claude -- claude`")
	case f.guard.given && f.policy.given(cmd):
		return exitRunFailed, errors.New("with --cgroup the policy is that guard's: leave out the policy flags, or --cgroup")
	case f.guard.given:
		return f.join(args)
	}
	if err := needRoot(cmd); err != nil {
		return exitRunFailed, err
	}
	return f.runAlone(cmd, args)
}

// join runs a command under a guard that is there already.
func (f *runFlags) join(args []string) (int, error) {
	entry, err := f.guard.find()
	if err != nil {
		return exitRunFailed, err
	}
	over, isGuarded, err := registry.Over(os.Getpid())
	switch {
	case err != nil:
		return exitRunFailed, err
	case isGuarded && over != entry:
		return exitRunFailed, fmt.Errorf("this process is under the guard on %s, and cannot move to another", over.Name)
	case isGuarded && os.Geteuid() != 0:
		return sandbox.Nested(args)
	case os.Geteuid() != 0:
		return exitRunFailed, f.rerunWithSudo(args)
	}
	group, err := cgroup.Resolve(entry.Name)
	if err != nil {
		return exitRunFailed, err
	}
	if enforcing, err := daemon.IsEnforcing(group); !enforcing {
		return exitRunFailed, errors.Join(fmt.Errorf("%s is not guarded now: run `%s`", group.Name, entry.Restart()), err)
	}
	exits := func() []string {
		reply, _ := control.Call(entry, control.Request{Op: control.OpExits}) // what is hidden stays so
		return reply.Lines
	}
	reply, err := control.Call(entry, control.Request{Op: control.OpExits})
	if err != nil {
		reply.Lines = daemon.DefaultExits(group)
	}
	return sandbox.Run(sandbox.Spec{Args: args, User: f.user, Group: group, Shared: true, Hidden: reply.Lines, Rescan: exits})
}

// rerunWithSudo returns only on failure. Its arguments are in the one order that the packages'
// sudoers rule lets the group egressd use without a password.
func (f *runFlags) rerunWithSudo(args []string) error {
	if f.user != "" {
		return errors.New("--user needs root: run egressd with sudo")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	sudo, err := exec.LookPath("sudo")
	if err != nil {
		return fmt.Errorf("entering a guarded cgroup needs root, and there is no sudo: %w", err)
	}
	words := append([]string{self, "run", "--cgroup", f.guard.spec, "--"}, args...)
	// Once sudo has this process's place, its refusal could not be told from the command's status.
	if exec.Command(sudo, append([]string{"-n", "-l"}, words...)...).Run() != nil {
		return fmt.Errorf("entering %s needs root: run this with sudo, or, for agent.slice, join the group %s and log in again",
			f.guard.spec, registry.ReadersGroup)
	}
	return syscall.Exec(sudo, append([]string{"sudo", "-n"}, words...), os.Environ())
}

// runAlone runs a command under a guard of its own, whose daemon is this process.
func (f *runFlags) runAlone(cmd *cobra.Command, args []string) (status int, err error) {
	// The command owns the terminal, so only failures may interrupt it.
	o := daemon.Options{Hub: event.NewHub(), Log: plainLogger(cmd.ErrOrStderr()).Level(zerolog.WarnLevel)}
	f.policy.RootOnly = true
	if o.Loaded, err = f.policy.read(cmd); err != nil {
		f.policy.RootOnly, o.ReadOnce = false, true
		if o.Loaded, err = f.policy.read(cmd); err != nil {
			return exitRunFailed, err
		}
	}
	o.Sources = f.policy.Sources
	if o.Group, err = cgroup.NewRun(); err != nil {
		return exitRunFailed, err
	}
	summary := summarize(o.Hub.Subscribe(false))
	d, err := daemon.Start(o)
	if err != nil {
		return exitRunFailed, errors.Join(err, o.Group.Destroy())
	}
	tellAll(cmd.ErrOrStderr(), policyWarnings(o.Loaded, d.Policy()))

	status, err = sandbox.Run(sandbox.Spec{Args: args, User: f.user, Group: o.Group, Hidden: d.Exits(), Rescan: d.Exits})
	// The guard goes only once nothing is left that it would set free.
	destroyErr := o.Group.Destroy()
	d.Close()
	(<-summary).Print(cmd.ErrOrStderr(), f.policy.aim)
	if destroyErr != nil {
		return status, errors.Join(err, destroyErr)
	}
	return status, errors.Join(err, d.Discard())
}

func summarize(events *event.Subscription) <-chan *advice.Summary {
	done := make(chan *advice.Summary, 1)
	go func() {
		var summary advice.Summary
		for e, err := events.Next(context.Background()); err == nil; e, err = events.Next(context.Background()) {
			summary.Add(e)
		}
		done <- &summary
	}()
	return done
}
