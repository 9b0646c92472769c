package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/policy"
)

func init() { register(newPresetsCommand) }

func newPresetsCommand() *cobra.Command {
	var narrow bool
	cmd := &cobra.Command{
		Use:   "presets [NAME]",
		Short: "List the presets and their hosts",
		Long: `List the presets and their hosts, or those of one preset.

A host marked "takes uploads" accepts data from any account, or passes requests
on, so an agent that may reach it can send it anything. Under inspect = true a
preset takes its narrow form, which --inspect lists; there a path covers what is
below it only if it ends with "/". npm, Go, apt and conda have no preset:
"egressd init" asks them which hosts they use.`,
		Example: "  egressd presets\n  egressd presets --inspect github",
		Args:    cobra.MaximumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return listPresets(cmd.OutOrStdout(), args, narrow) },
	}
	cmd.Flags().BoolVar(&narrow, "inspect", false, "list the narrow forms")
	for _, preset := range policy.Presets() {
		cmd.ValidArgs = append(cmd.ValidArgs, preset.Name)
	}
	return cmd
}

func listPresets(w io.Writer, names []string, narrow bool) error {
	if len(names) == 1 {
		preset, err := policy.FindPreset(names[0])
		if err == nil {
			_, err = io.WriteString(w, describePreset(preset, narrow))
		}
		return err
	}
	presets := policy.Presets()
	var text strings.Builder
	for _, preset := range presets[:len(presets)-1] {
		text.WriteString(describePreset(preset, narrow) + "\n")
	}
	_, err := fmt.Fprintf(w, "%s%s\n  all of the above but %s\n", &text, presets[len(presets)-1].Name, policy.WebSearch)
	return err
}

func describePreset(preset policy.Preset, narrow bool) string {
	text := preset.Name + "\n"
	switch {
	case preset.Name == policy.WebSearch:
		return text + "  no hosts; under inspect = true, lets a model's provider search the web\n"
	case narrow:
		return text + "  " + strings.Join(preset.NarrowForm("OWNER/NAME"), "\n  ") + "\n"
	}
	for _, host := range preset.Hosts {
		if host.Uploads {
			text += fmt.Sprintf("  %-36s takes uploads\n", host.Rule)
		} else {
			text += "  " + host.Rule + "\n"
		}
	}
	return text
}
