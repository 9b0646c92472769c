package main

import (
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/policy"
)

// policyFlags are the flags that say which policy a command works with.
type policyFlags struct {
	config.Sources
	aim       advice.Aim // how a remedy reaches this policy, once it has been read
	isForeign bool       // its last file is another tool's
}

var policyFlagNames = []string{"policy", "allow", "deny", "preset", "mode", "inspect", "repo", "secret"}

func (f *policyFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.Files, "policy", nil, "a policy `file`, or another tool's list (repeatable; default "+config.DefaultPath+")")
	flags.StringArrayVar(&f.Allow, "allow", nil, "also allow this `rule` (repeatable)")
	flags.StringArrayVar(&f.Deny, "deny", nil, "also deny this `rule` (repeatable)")
	flags.StringSliceVar(&f.Presets, "preset", nil, "also allow the hosts of this `preset` (repeatable)")
	flags.StringVar(&f.Mode, "mode", "", "the `mode`: lock, watch, audit or off")
	flags.BoolFunc("inspect", "read the requests to every allowed HTTPS host, and narrow the presets", func(text string) error {
		on, err := strconv.ParseBool(text)
		f.Inspect = &on
		return err
	})
	flags.StringArrayVar(&f.Repos, "repo", nil, "let the agent write to this `owner/name` on GitHub, under --inspect (repeatable)")
	flags.StringArrayVar(&f.Secrets, "secret", nil, "give the agent a placeholder for a variable, good only at these hosts: `NAME=host,host` (repeatable)")
	var presets []string
	for _, preset := range policy.Presets() {
		presets = append(presets, preset.Name)
	}
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions(presets, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("mode", cobra.FixedCompletions(policy.ModeWords, cobra.ShellCompDirectiveNoFileComp))
}

func (f *policyFlags) given(cmd *cobra.Command) bool {
	return slices.ContainsFunc(policyFlagNames, cmd.Flags().Changed)
}

// read loads the files. An empty --policy, as from an unset variable, must not pass for the default.
func (f *policyFlags) read(*cobra.Command) (config.Loaded, error) {
	if slices.Contains(f.Files, "") {
		return config.Loaded{}, errors.New("--policy is empty: name a file")
	}
	loaded, err := config.Load(f.Sources)
	if len(f.Files) > 0 {
		f.aim, f.isForeign = advice.Aim{File: f.Files[len(f.Files)-1]}, loaded.Foreign
	}
	return loaded, err
}

// load returns the policy, and prints its warnings.
func (f *policyFlags) load(cmd *cobra.Command) (*policy.Policy, error) {
	loaded, err := f.read(cmd)
	if err != nil {
		return nil, err
	}
	p, err := policy.New(loaded.Layers...)
	if err != nil {
		return nil, err
	}
	tellAll(cmd.ErrOrStderr(), policyWarnings(loaded, p))
	return p, nil
}

// policyWarnings is what a user should hear about a policy that has loaded.
func policyWarnings(loaded config.Loaded, p *policy.Policy) []string {
	warnings := slices.Concat(loaded.Warnings, p.Warnings())
	if loaded.Absent && p.RuleCount() == 0 && len(p.Presets) == 0 {
		warnings = append(warnings, loaded.File+" does not exist, so the list is empty. "+
			"Add your agent with --preset claude, codex, copilot or gemini, or write a first policy with `egressd init`.")
	}
	return warnings
}

func tellAll(w io.Writer, messages []string) {
	for _, message := range messages {
		tell(w, "%s", message)
	}
}
