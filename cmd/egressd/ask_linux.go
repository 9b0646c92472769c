package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

func init() { register(newAskCommand) }

type askFlags struct {
	editor          editor
	approve, refuse string
	always, asJSON  bool
}

func newAskCommand() *cobra.Command {
	var f askFlags
	cmd := &cobra.Command{
		Use:   "ask",
		Short: "Answer watch mode's questions",
		Long: "Show watch mode's questions, and take answers: once, always or deny.\n\n" +
			"A lookup is held while its question is open, so an approval lets that same request through.\nNo answer means no.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.editor.guard.add(cmd)
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "list the open questions, one JSON object a line")
	cmd.Flags().StringVar(&f.approve, "approve", "", "let the request for this `host` through")
	cmd.Flags().StringVar(&f.refuse, "refuse", "", "refuse the request for this `host`")
	cmd.Flags().BoolVar(&f.always, "always", false, "with --approve or --refuse, also add the rule to the policy file")
	cmd.MarkFlagsMutuallyExclusive("json", "approve", "refuse")
	return cmd
}

func (f *askFlags) run(cmd *cobra.Command) error {
	if f.asJSON {
		return f.list(cmd)
	}
	if err := mayChange(); err != nil {
		return err
	}
	switch {
	case cmd.Flags().Changed("approve"):
		return f.answer(cmd, f.approve, choice{approve: true, lasting: f.always})
	case cmd.Flags().Changed("refuse"):
		return f.answer(cmd, f.refuse, choice{lasting: f.always})
	case f.always:
		return usageError(cmd, errors.New("--always goes with --approve or --refuse"))
	default:
		return f.converse(cmd)
	}
}

func (f *askFlags) list(cmd *cobra.Command) error {
	_, reply, err := f.editor.guard.call(control.Request{Op: control.OpQuestions})
	for _, question := range reply.Questions {
		if err == nil {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(question)
		}
	}
	return err
}

// choice is an answer. A lasting one also goes into the policy file.
type choice struct{ approve, lasting bool }

func (f *askFlags) answer(cmd *cobra.Command, host string, c choice) error {
	op, list, outcome := control.OpRefuse, policy.DenyList, "refused"
	if c.approve {
		op, list, outcome = control.OpApprove, policy.AllowList, "approved"
	}
	_, reply, err := f.editor.guard.call(control.Request{Op: op, Rule: host})
	if err != nil {
		return err
	}
	if len(reply.Lines) == 0 {
		tell(cmd.ErrOrStderr(), "there is no open question about %s; `egressd %s` adds a rule without one", host, list)
		return exitStatus(1)
	}
	for _, answered := range reply.Lines {
		fmt.Fprintln(cmd.OutOrStdout(), printable.String(answered+": "+outcome))
		rule, err := policy.ParseRule(answered)
		if err == nil && c.lasting {
			err = f.editor.apply(cmd, config.Change{Add: &rule, To: list})
			if err == nil && c.approve && rule.Kind == policy.NameRule && !rule.HasPorts() {
				tell(cmd.ErrOrStderr(), "that rule opens ports 443 and 80; for another, use `egressd allow %s:PORT`", rule)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
