package main

import (
	"context"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice/firstpolicy"
	"github.com/egressd/egressd/internal/sandbox"
)

func init() { register(newInitCommand) }

func newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Print a first policy for this machine",
		Long: `Print a first policy: presets for the agents that are installed, and the hosts
that npm, yarn, pnpm, Go, pip, cargo, conda and apt are set to use. It turns
inspection on, and lets the agent write to this checkout's remote on GitHub.

The tools run as you, or as the user behind sudo, and never as root. Credentials
in their URLs are dropped. Read the result before you use it: an agent that has
already run here could have changed those settings.`,
		Example: "  egressd init > policy.toml\n  sudo install -D -m 644 policy.toml /etc/egressd/policy.toml",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return printFirstPolicy(cmd) },
	}
}

func printFirstPolicy(cmd *cobra.Command) error {
	caller, err := surveyedUser()
	if err != nil {
		return err
	}
	if caller.Credential != nil && caller.Name == "nobody" {
		tell(cmd.ErrOrStderr(), "tools never run as root, so root's own settings are not seen: run `egressd init` as the agent's user")
	}
	// The tools have sessions of their own, which Ctrl-C does not reach.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	doc, warnings := firstpolicy.Draft(ctx, caller)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, warning := range warnings {
		tell(cmd.ErrOrStderr(), "%s", warning)
	}
	return doc.Write(cmd.OutOrStdout())
}

// surveyedUser is the caller, or for root, whoever `run` would start the agent as.
func surveyedUser() (firstpolicy.User, error) {
	if os.Geteuid() == 0 {
		name, credential, env, err := sandbox.Caller()
		return firstpolicy.User{Name: name, Credential: &credential, Env: env}, err
	}
	caller := firstpolicy.User{Name: strconv.Itoa(os.Geteuid()), Env: os.Environ()}
	if account, err := user.Current(); err == nil {
		caller.Name = account.Username
	}
	return caller, nil
}
