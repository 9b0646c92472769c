package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/internal/sandbox"
)

func init() { register(newRunCommand) }

// exitRunFailed is the status with which env, too, says that it was not the command that failed.
const exitRunFailed = 125

type runFlags struct {
	guard      guardFlag
	policy     policyFlags
	user, name string
	failOnDeny bool
	reportPath string
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command that can connect only where the policy allows",
		Long: "Run a command without privileges, in a sandbox, under a guard of its own. When the command\n" +
			"ends, so does what it left behind, and the guard is removed.\n\n" +
			"The policy is the machine's, with the project's egressd.toml if `egressd trust` has approved it.\n" +
			"--policy replaces both. With --cgroup, the command joins a guard that is there already.\n\n" +
			"Members of the group egressd need no sudo.",
		Example: "  egressd run --preset claude -- claude\n" +
			"  egressd run --policy ci.toml --fail-on-deny --report egress.jsonl -- make test\n" +
			"  egressd run --cgroup agent.slice -- claude",
		Run: func(cmd *cobra.Command, args []string) {
			status, err := f.run(cmd, args)
			if err != nil {
				tell(cmd.ErrOrStderr(), "%v", err)
			}
			sandbox.Exit(status)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		tell(cmd.ErrOrStderr(), "%v", usageError(cmd, err))
		return exitStatus(exitRunFailed)
	})
	f.guard.add(cmd)
	f.policy.add(cmd)
	flags.StringVar(&f.user, "user", "", "run as this `user`; needs root (default: the user behind sudo, else nobody)")
	flags.StringVar(&f.name, "name", "", "the `name` that other commands take as --cgroup (default: the folder's)")
	flags.BoolVar(&f.failOnDeny, "fail-on-deny", false, "exit 1 if the command succeeded and anything was refused")
	flags.StringVar(&f.reportPath, "report", "", "write what was reached and refused to this `file`, as JSON lines")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, args []string) (int, error) {
	if err := f.check(cmd, args); err != nil {
		return exitRunFailed, err
	}
	if f.guard.given {
		return f.join(cmd, args)
	}
	if os.Geteuid() != 0 {
		return exitRunFailed, rerunAsMember(cmd)
	}
	return f.runAlone(cmd, args)
}

// check refuses a command line that makes no sense, or asks for more than its user may have.
func (f *runFlags) check(cmd *cobra.Command, args []string) error {
	given := cmd.Flags().Changed
	switch {
	case len(args) == 0:
		return errors.New("give a command, as in `egressd run --preset claude -- claude`")
	case f.guard.given && f.policy.given(cmd):
		return errors.New("with --cgroup the policy is that guard's: leave out the policy flags, or --cgroup")
	case f.guard.given && given("name"):
		return errors.New("with --cgroup the guard has its name already: leave out --name, or --cgroup")
	case given("user") && (os.Geteuid() != 0 || isMember(cmd)):
		return errors.New("--user needs root: run egressd with sudo")
	case given("report") && f.reportPath == "":
		return errors.New("--report is empty: name a file")
	case given("name"):
		return registry.CheckRunName(f.name)
	}
	return nil
}
