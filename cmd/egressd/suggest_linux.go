package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/guard"
)

func init() { register(newSuggestCommand) }

func newSuggestCommand() *cobra.Command {
	var past pastFlags
	cmd := &cobra.Command{
		Use:   "suggest",
		Short: "Print a policy that covers what was refused or audited",
		Long: "Print a policy in lock mode: today's rules, and the smallest list of exact rules that covers\n" +
			"what was refused or audited. Read it before you use it, as it holds whatever the agent tried.\n\n" +
			"With no guard running, it goes by the history of `egressd run`.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return suggestPolicy(cmd, &past) },
	}
	past.add(cmd, "go by the history of this `duration` only, such as 1h")
	return cmd
}

func suggestPolicy(cmd *cobra.Command, past *pastFlags) error {
	since, err := past.start()
	if err != nil {
		return err
	}
	entry, err := past.find()
	if err != nil {
		return err
	}
	reply, err := control.Call(entry, control.Request{Op: control.OpSuggest, Since: since})
	if errors.Is(err, control.ErrNoDaemon) {
		loaded, err := config.Load(config.Sources{})
		if err != nil {
			return err
		}
		tell(cmd.ErrOrStderr(), "no daemon is running to say which policy was in force, so this builds on %s", loaded.File)
		return guard.Suggest(cmd.OutOrStdout(), entry, since, loaded)
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), strings.Join(reply.Lines, ""))
	return err
}
