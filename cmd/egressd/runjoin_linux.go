package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/internal/sandbox"
)

// membersSlice is the one guard of the machine's that every member may enter. Another may hold
// secrets, so it takes a sudoers rule of its own.
const membersSlice = "agent.slice"

// join runs a command under a guard that is there already.
func (f *runFlags) join(cmd *cobra.Command, args []string) (int, error) {
	entry, err := f.guard.find()
	if err != nil {
		return exitRunFailed, err
	}
	over, isGuarded, err := registry.Over(os.Getpid())
	switch {
	case err != nil:
		return exitRunFailed, err
	case isGuarded && over != entry:
		return exitRunFailed, fmt.Errorf("this process is under the guard on %s, and cannot move to another", over.DisplayName())
	case isGuarded && f.wantsOutcome():
		return exitRunFailed, errors.New("a process under a guard cannot read its record: give --fail-on-deny and --report to the outer `egressd run`")
	case isGuarded && os.Geteuid() != 0:
		return sandbox.Nested(args)
	case os.Geteuid() != 0:
		return exitRunFailed, f.rejoinAsRoot(cmd, entry, args)
	}
	if err := f.mayEnter(cmd, entry); err != nil {
		return exitRunFailed, err
	}
	return f.enter(cmd, entry, args)
}

// rejoinAsRoot returns only on failure. A guard that as-member does not open is entered with the
// arguments in the one order that a sudoers rule for it has.
func (f *runFlags) rejoinAsRoot(cmd *cobra.Command, entry registry.Entry, args []string) error {
	refusal := mayMemberEnter(entry)
	if refusal == nil {
		refusal = rerunAsMember(cmd)
	}
	if f.wantsOutcome() {
		return refusal
	}
	err := execWithSudo(os.Environ(), append([]string{"run", "--cgroup", f.guard.spec, "--"}, args...)...)
	if errors.Is(err, errNeedsPassword) {
		return refusal
	}
	return err
}

func (f *runFlags) mayEnter(cmd *cobra.Command, entry registry.Entry) error {
	if isMember(cmd) {
		return mayMemberEnter(entry)
	}
	// Any member can give a run any name, and must not catch root's commands by it.
	if entry.IsRun() && !isOwnRun(entry) && strings.TrimSpace(f.guard.spec) == entry.DisplayName() {
		return fmt.Errorf("%s is another user's run: to enter it, use --cgroup %s", entry.DisplayName(), entry.Name)
	}
	return nil
}

func mayMemberEnter(entry registry.Entry) error {
	if entry.Name != membersSlice && !isOwnRun(entry) {
		return fmt.Errorf("entering that guard needs root: run this with sudo. The group %s may enter %s, and each member their own runs",
			registry.ReadersGroup, membersSlice)
	}
	return nil
}

func (f *runFlags) enter(cmd *cobra.Command, entry registry.Entry, args []string) (int, error) {
	user, err := findCaller(cmd)
	if err != nil {
		return exitRunFailed, err
	}
	group, err := cgroup.Resolve(entry.Name)
	if err != nil {
		return exitRunFailed, err
	}
	if enforcing, err := registry.IsEnforcing(group); !enforcing {
		return exitRunFailed, errors.Join(fmt.Errorf("%s is not guarded now: run `%s`", group.Name, entry.Restart()), err)
	}
	file, err := openReport(user, f.reportPath)
	if err != nil {
		return exitRunFailed, err
	}
	signIns := reviewSignIns(user, f.user)
	defer signIns.end()
	trust, err := guard.ReadTrust(entry)
	if err == nil {
		err = f.shareLogins(cmd.ErrOrStderr(), entry, signIns, trust)
	}
	if err != nil {
		return exitRunFailed, err
	}
	spec, err := f.sandboxSpec(cmd, args, user, trust)
	if err != nil {
		return exitRunFailed, err
	}
	spec.Group, spec.Shared = group, true
	started := time.Now()
	status, err := sandbox.Run(spec)
	if err != nil || !f.wantsOutcome() {
		return status, err
	}
	outcome, err := outcomeSince(entry, started)
	if err != nil {
		return failIfSucceeded(status, exitRunFailed), err
	}
	if f.failOnDeny {
		outcome.PrintSummary(cmd.ErrOrStderr(), advice.Aim{Guard: true, Member: user.isMember})
	}
	return f.conclude(status, outcome, file)
}
