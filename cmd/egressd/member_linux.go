package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/registry"
)

// Members of the group egressd need no password, because packaging/sudoers lets them run
// `egressd as-member` as root. sudo-rs before 0.2.13 matches only fixed arguments, so the real
// ones travel in the environment that sudo was started with, as EGRESSD_ARG_0, EGRESSD_ARG_1 and on.
const (
	memberCommand  = "as-member"
	argumentPrefix = "EGRESSD_ARG_"
)

// memberCommands are all that a member can have root do. Each acts through a caller.
var memberCommands = []string{"run", "trust"}

// memberKey marks the context of a command that as-member started.
type memberKey struct{}

func isMember(cmd *cobra.Command) bool { return cmd.Context().Value(memberKey{}) != nil }

func init() { register(newMemberCommand) }

func newMemberCommand() *cobra.Command {
	return &cobra.Command{
		Use:    memberCommand,
		Short:  "Do what a member of the group egressd has asked for, with no more than that member's rights",
		Args:   cobra.NoArgs,
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			member, err := findCaller(cmd)
			if err := errors.Join(err, checkOutsideGuards()); err != nil {
				return err
			}
			args := member.arguments()
			if os.Geteuid() != 0 || member.uid() == 0 || len(args) == 0 || !slices.Contains(memberCommands, args[0]) {
				return errors.New("this command is how `egressd run` and `egressd trust` call sudo: use those")
			}
			root := newRootCommand()
			root.SetArgs(args)
			root.SetContext(context.WithValue(cmd.Context(), memberKey{}, true))
			return exitStatus(execute(root))
		},
	}
}

// arguments returns what rerunAsMember put in the caller's environment.
func (c caller) arguments() (args []string) {
	for {
		arg, found := c.lookupEnv(argumentPrefix + strconv.Itoa(len(args)))
		if !found {
			return args
		}
		args = append(args, arg)
	}
}

func isArgument(variable string) bool { return strings.HasPrefix(variable, argumentPrefix) }

// rerunAsMember replaces this process with the same command line, run as root. It returns only
// on failure.
func rerunAsMember(cmd *cobra.Command) error {
	if err := checkOutsideGuards(); err != nil {
		return err
	}
	env := slices.DeleteFunc(os.Environ(), isArgument)
	for i, arg := range os.Args[1:] {
		env = append(env, fmt.Sprintf("%s%d=%s", argumentPrefix, i, arg))
	}
	err := execWithSudo(env, memberCommand)
	if errors.Is(err, errNeedsPassword) {
		return fmt.Errorf("`%s` needs root: run it with sudo, or install egressd, join the group %s and log in again",
			cmd.CommandPath(), registry.ReadersGroup)
	}
	return err
}

var errNeedsPassword = errors.New("sudo is missing, or does not allow that without a password")

// execWithSudo replaces this process with `sudo egressd ARGS`. It returns only on failure.
func execWithSudo(env []string, args ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	words := append([]string{self}, args...)
	// Once sudo has this process's place, its refusal could not be told from the command's status.
	check := exec.Command("sudo", append([]string{"-n", "-l"}, words...)...)
	if check.Run() != nil {
		return errNeedsPassword
	}
	return syscall.Exec(check.Path, append([]string{"sudo"}, words...), env)
}

func checkOutsideGuards() error { return registry.MayChange(os.Getpid(), 0) }
