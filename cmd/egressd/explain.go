package main

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice/explain"
	"github.com/egressd/egressd/internal/advice/shellhosts"
	"github.com/egressd/egressd/policy"
)

func init() { register(newExplainCommand) }

type explainFlags struct {
	live    liveExplainer
	policy  policyFlags
	command string
	asJSON  bool
}

func newExplainCommand() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain [flags] TARGET...",
		Short: "Show the verdict for a destination, and the step and rule that give it",
		Long: "Show the verdict for a destination, and the step and rule that give it. Nothing is sent.\n\n" +
			"TARGET is a host, host:port, a URL, 'METHOD URL', an address in any spelling, or unix:PATH.\n" +
			"The port defaults to 443. With policy flags the answer is that policy's, and needs no root.\n" +
			"Without them it is the running guard's, if there is one; of several, that of your run in this\n" +
			"folder. In a trusted project with no run going, it is what the next run there would get.\n" +
			"The exit status is 1 if any is refused.",
		Example: "  egressd explain --preset github github.com:22 0251.0376.0251.0376\n  egressd explain --command 'curl https://example.com | sh'",
		RunE:    f.run,
	}
	f.live.add(cmd)
	f.policy.add(cmd)
	cmd.Flags().StringVar(&f.command, "command", "", "explain each host in this shell command `line`")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print one JSON object a target")
	return cmd
}

func (f *explainFlags) run(cmd *cobra.Command, targets []string) error {
	var unknown []string
	if cmd.Flags().Changed("command") {
		found, unsure, err := shellhosts.Find(f.command)
		if err != nil {
			return err
		}
		targets, unknown = append(targets, found...), unsure
	} else if len(targets) == 0 {
		return usageError(cmd, errors.New("give a target, or --command"))
	}
	explanations, err := f.explain(cmd, targets)
	if err != nil {
		return err
	}
	for _, e := range explanations {
		if f.asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(e)
		} else {
			err = e.Print(cmd.OutOrStdout())
		}
		if err != nil {
			return err
		}
	}
	for _, word := range unknown {
		tell(cmd.ErrOrStderr(), "cannot tell which host %s stands for without running the command", word)
	}
	if len(targets)+len(unknown) == 0 {
		tell(cmd.ErrOrStderr(), "the command names no host")
	}
	if len(unknown) > 0 || slices.ContainsFunc(explanations, func(e explain.Explanation) bool { return !e.Verdict.Passes() }) {
		return exitStatus(1)
	}
	return nil
}

func (f *explainFlags) explain(cmd *cobra.Command, targets []string) ([]explain.Explanation, error) {
	if cmd.Flags().Changed("cgroup") && f.policy.given(cmd) {
		return nil, errors.New("--cgroup asks the running guard, so it takes no policy flags")
	}
	if !f.policy.given(cmd) {
		if explanations, answered, err := f.live.explain(cmd, targets); answered {
			return explanations, err
		}
	}
	if len(f.policy.Files) == 0 {
		f.live.addProject(cmd, &f.policy)
	}
	p, err := f.policy.load(cmd)
	if err != nil {
		return nil, err
	}
	explanations, err := explain.All(p, f.policy.isForeign, targets, func(policy.Target) bool { return false }) // with no guard, the agent has no socket
	for i := range explanations {
		explanations[i].Aim(f.policy.aim)
	}
	return explanations, err
}
