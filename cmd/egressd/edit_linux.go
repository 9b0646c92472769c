package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/policy"
)

func init() {
	register(newAllowCommand, newForgetCommand, newStrictCommand,
		listCommand(policy.DenyList, "Add rules to the deny list"),
		listCommand(policy.ExemptList, "Exempt private addresses, local services or Unix sockets"),
		modeCommand(policy.ModeLock, "Refuse what is not listed"),
		modeCommand(policy.ModeWatch, "Ask about what is not listed"),
		modeCommand(policy.ModeAudit, "Allow and record what is not listed"),
		modeCommand(policy.ModeOff, "Allow what is not listed; deny rules, strict and the block on cloud metadata still hold"),
	)
}

// newEditCommand makes a command that applies the changes which its arguments stand for.
func newEditCommand(cmd *cobra.Command, e *editor, changes func(args []string) ([]config.Change, error)) *cobra.Command {
	cmd.Long = cmd.Short + ".\n\nThe policy file keeps its comments and order. The change is in force, for every guard that\nuses that file, when the command returns."
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		all, err := changes(args)
		if err != nil {
			return err
		}
		if os.Geteuid() != 0 && checkOutsideGuards() == nil {
			return errors.New("this needs root: run it with sudo\n" +
				"for your own runs there are `egressd trust --allow RULE`, `egressd allow RULE --for 1h` and `egressd run --mode MODE`")
		}
		return e.apply(cmd, all...)
	}
	e.add(cmd)
	return cmd
}

func eachRule(change func(*policy.Rule) (config.Change, error)) func([]string) ([]config.Change, error) {
	return func(args []string) (changes []config.Change, _ error) {
		for _, text := range args {
			rule, err := policy.ParseRule(text)
			if err != nil {
				return nil, err
			}
			next, err := change(&rule)
			if err != nil {
				return nil, err
			}
			changes = append(changes, next)
		}
		return changes, nil
	}
}

func newListCommand(list policy.List, short string, e *editor) *cobra.Command {
	cmd := &cobra.Command{Use: list.String() + " RULE...", Short: short, Args: cobra.MinimumNArgs(1)}
	return newEditCommand(cmd, e, eachRule(func(rule *policy.Rule) (config.Change, error) {
		if preset, err := policy.FindPreset(rule.String()); err == nil && list == policy.AllowList {
			return config.Change{}, fmt.Errorf("%s is a preset: add it to presets = [...] in the policy; for a host of that name, give a port too", preset.Name)
		}
		return config.Change{Add: rule, To: list}, rule.Validate(list)
	}))
}

func listCommand(list policy.List, short string) func() *cobra.Command {
	return func() *cobra.Command { return newListCommand(list, short, new(editor)) }
}

func newAllowCommand() *cobra.Command {
	var e editor
	var lasting string
	cmd := newListCommand(policy.AllowList, "Add rules to the allow list", &e)
	cmd.Flags().StringVar(&lasting, "for", "", "let the rules lapse after this `duration`, and leave the file as it is")
	cmd.MarkFlagsMutuallyExclusive("for", "policy")
	edit := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, rules []string) error {
		if !cmd.Flags().Changed("for") {
			return edit(cmd, rules)
		}
		duration, err := parseDuration(lasting)
		if err != nil {
			return err
		}
		return e.guard.change(cmd, control.Request{Op: control.OpAllowFor, Rules: rules, For: duration})
	}
	return cmd
}

func newForgetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "forget RULE...", Short: "Remove rules from every list", Args: cobra.MinimumNArgs(1)}
	return newEditCommand(cmd, new(editor), eachRule(func(rule *policy.Rule) (config.Change, error) {
		return config.Change{Forget: rule}, nil
	}))
}

func modeCommand(mode policy.Mode, short string) func() *cobra.Command {
	return func() *cobra.Command {
		cmd := &cobra.Command{Use: mode.String(), Short: short, Args: cobra.NoArgs}
		return newEditCommand(cmd, new(editor), func([]string) ([]config.Change, error) {
			return []config.Change{{Mode: &mode}}, nil
		})
	}
}

func newStrictCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "strict on|off", Short: "Refuse or allow private networks and this machine's own services", Args: cobra.ExactArgs(1), ValidArgs: []string{"on", "off"},
	}
	return newEditCommand(cmd, new(editor), func(args []string) ([]config.Change, error) {
		word := strings.ToLower(args[0])
		if word != "on" && word != "off" {
			return nil, fmt.Errorf("strict is on or off, not %q", args[0])
		}
		return []config.Change{{Strict: new(word == "on")}}, nil
	})
}
