package main

import (
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/gateway/inspect/trust"
	"github.com/egressd/egressd/internal/host/asuser"
	"github.com/egressd/egressd/internal/sandbox"
)

// sandboxSpec is what a run asks of the sandbox. Under a guard that inspects, the command trusts
// that guard's authority, and has placeholders for its secrets.
func (f *runFlags) sandboxSpec(cmd *cobra.Command, args []string, c caller, guard trust.Guard) (sandbox.Spec, error) {
	// A member must not learn what only root can see, as by naming it as a secret's file.
	var rights syscall.Credential
	if c.isMember {
		rights = c.rights
	}
	var setup trust.Setup
	err := asuser.Do(rights, func() (err error) {
		setup, err = guard.Setup(trust.Caller{Environ: slices.Clone(c.environ), Home: homeOf(c, f.user).path, ReadFile: c.readFile})
		return err
	})
	// The sandbox sets HOME and its kin for --user, so only what the guard has changed is applied.
	isChanged := differences(c.environ, setup.Environ)
	added := slices.DeleteFunc(setup.Environ, func(variable string) bool { return !isChanged(variable) })
	return sandbox.Spec{
		Args: args, User: f.user, Files: setup.Files, Rights: rights,
		EditEnv: func(env []string) []string {
			return slices.DeleteFunc(append(slices.DeleteFunc(env, isChanged), added...), isArgument)
		},
		// The command has its user's id, with which it could read the history of other runs.
		Emptied: []string{history.Root},
		Notify:  func(message string) { tell(cmd.ErrOrStderr(), "%s", message) },
	}, err
}

// differences returns a test for whether two environments differ in the name of a NAME=value.
func differences(before, after []string) func(variable string) bool {
	nameOf := func(variable string) string {
		name, _, _ := strings.Cut(variable, "=")
		return name
	}
	values := map[string][2]string{}
	for side, env := range [][]string{before, after} {
		for _, variable := range env {
			both := values[nameOf(variable)]
			both[side] += variable + "\x00"
			values[nameOf(variable)] = both
		}
	}
	return func(variable string) bool {
		both := values[nameOf(variable)]
		return both[0] != both[1]
	}
}
