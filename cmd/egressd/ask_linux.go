package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

func init() { register(newAskCommand) }

type askFlags struct {
	guard           guardFlag
	approve, refuse string
	always, asJSON  bool
}

func newAskCommand() *cobra.Command {
	var f askFlags
	cmd := &cobra.Command{
		Use:   "ask",
		Short: "Answer, as they come, whether unlisted hosts may be reached",
		Long: "Show watch mode's questions, and take answers: once, always, deny or never.\n\n" +
			"A lookup is held while its question is open, so an approval lets that same request through.\nNo answer means no.\n\n" +
			"It covers every guard that you may change, those that start later included.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.guard.add(cmd)
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "list the open questions, one JSON object a line")
	cmd.Flags().StringVar(&f.approve, "approve", "", "let the request for this `host` through")
	cmd.Flags().StringVar(&f.refuse, "refuse", "", "refuse the request for this `host`")
	cmd.Flags().BoolVar(&f.always, "always", false, "with --approve or --refuse, also add the rule to the policy, or to the project's list")
	cmd.MarkFlagsMutuallyExclusive("json", "approve", "refuse")
	return cmd
}

func (f *askFlags) run(cmd *cobra.Command) error {
	if f.asJSON {
		return f.list(cmd)
	}
	if err := checkOutsideGuards(); err != nil {
		return err
	}
	switch {
	case cmd.Flags().Changed("approve"):
		return f.answerAll(cmd, f.approve, choice{approve: true, lasting: f.always})
	case cmd.Flags().Changed("refuse"):
		return f.answerAll(cmd, f.refuse, choice{lasting: f.always})
	case f.always:
		return usageError(cmd, errors.New("--always goes with --approve or --refuse"))
	default:
		return f.converse(cmd)
	}
}

// question is an open question, with the guard that asks it.
type question struct {
	control.Question
	Cgroup string `json:"cgroup"`
	Guard  string `json:"guard"`
}

// questionsOf returns what the guards that answer have open, and why the others did not answer.
func questionsOf(guards []registry.Entry) (open []question, err error) {
	for _, guard := range guards {
		reply, callErr := control.Call(guard, control.Request{Op: control.OpQuestions})
		err = errors.Join(err, callErr)
		for _, q := range reply.Questions {
			open = append(open, question{q, guard.Name, guard.DisplayName()})
		}
	}
	return open, err
}

func (f *askFlags) list(cmd *cobra.Command) error {
	guards, err := f.guard.all()
	if err != nil {
		return err
	}
	open, err := questionsOf(guards)
	for _, q := range open {
		err = errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(q))
	}
	return err
}

// choice is an answer. A lasting one also goes into the policy file.
type choice struct{ approve, lasting bool }

func (c choice) parts() (op control.Op, list policy.List, outcome string) {
	if c.approve {
		return control.OpApprove, policy.AllowList, "approved"
	}
	return control.OpRefuse, policy.DenyList, "refused"
}

// answerAll answers each guard that is asking about host.
func (f *askFlags) answerAll(cmd *cobra.Command, host string, c choice) error {
	guards, err := f.guard.all()
	if err != nil {
		return err
	}
	var wasAsked bool
	for _, guard := range prefer(guards, maySteer) {
		answered, answerErr := answer(cmd, guard, host, c)
		wasAsked, err = wasAsked || answered, errors.Join(err, answerErr)
	}
	if _, list, _ := c.parts(); err == nil && !wasAsked {
		tell(cmd.ErrOrStderr(), "there is no open question about %s; `egressd %s` adds a rule without one", host, list)
		return exitStatus(1)
	}
	return err
}

// answer reports whether the guard had a question about host.
func answer(cmd *cobra.Command, guard registry.Entry, host string, c choice) (bool, error) {
	op, list, outcome := c.parts()
	reply, err := control.Call(guard, control.Request{Op: op, Rule: host, By: author()})
	if err != nil {
		return false, err
	}
	for _, answered := range reply.Answered {
		fmt.Fprintln(cmd.OutOrStdout(), printable.String(answered+": "+outcome))
		rule, err := policy.ParseRule(answered)
		if err == nil && c.lasting {
			err = remember(cmd, guard, rule, list)
		}
		if err != nil {
			return true, err
		}
		if c.lasting && c.approve && rule.Kind == policy.NameRule && !rule.HasPorts() && !rule.IsRequest() {
			tell(cmd.ErrOrStderr(), "that rule opens ports 443 and 80; for another, allow %s:PORT", rule)
		}
	}
	return len(reply.Answered) > 0, nil
}

// restOfRun is longer than any run, and a run's temporary rules end with it.
const restOfRun = 365 * 24 * time.Hour

// remember puts a lasting answer in the list that the caller may change: the project's for a
// member and wherever the caller has trusted one, and otherwise the guard's policy file.
func remember(cmd *cobra.Command, guard registry.Entry, rule policy.Rule, list policy.List) error {
	owner, _ := guard.Owner()
	switch {
	case os.Geteuid() == 0 && (!isOwnRun(guard) || !hasTrustedCopy(owner)):
		e := editor{guard: guardFlag{spec: guard.Name, given: true}}
		return e.apply(cmd, config.Change{Add: &rule, To: list})
	case owner.Project != "":
		trust := exec.Command("/proc/self/exe", "trust", "--"+list.String()+"="+rule.String(), owner.Project)
		trust.Stdout, trust.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
		return trust.Run()
	}
	tell(cmd.ErrOrStderr(), "this run has --policy: for later runs, add %s to the %s list in that file", rule, list)
	if list == policy.DenyList {
		return nil
	}
	_, err := control.Call(guard, control.Request{Op: control.OpAllowFor, Rules: []string{rule.String()}, For: restOfRun, By: author()})
	return err
}
