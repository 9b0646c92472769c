package main

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/doctor"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
)

func init() { register(newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	var guard guardFlag
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine supports, prove each guard, and name the ways round it",
		Long: "Say what this machine supports, prove each guard from inside, and name each way round it\n" +
			"that is open here, with the fix. It contacts only listeners of its own, on this machine.\n\n" +
			"The exit status is 1 if a check failed.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := mayChange(); err != nil {
				return err
			}
			guards := registry.List()
			if guard.given {
				entry, err := guard.find()
				if err != nil {
					return err
				}
				guards = []registry.Entry{entry}
			}
			return printFindings(cmd, doctor.Examine(guards), asJSON)
		},
	}
	guard.add(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func printFindings(cmd *cobra.Command, findings []doctor.Finding, asJSON bool) error {
	out := cmd.OutOrStdout()
	failed := slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fail })
	if asJSON {
		if err := json.NewEncoder(out).Encode(map[string]any{"ok": !failed, "findings": findings}); err != nil {
			return err
		}
		findings = nil
	}
	for i, f := range findings {
		if i == 0 || f.Subject != findings[i-1].Subject {
			fmt.Fprintln(out, printable.String(f.Subject))
		}
		fmt.Fprintf(out, "  %-4s  %s\n", f.Level, printable.String(f.Message))
		if f.Fix != "" {
			fmt.Fprintf(out, "        fix: %s\n", printable.String(f.Fix))
		}
	}
	if failed {
		return exitStatus(1)
	}
	return nil
}
