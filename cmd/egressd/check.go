package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/config/lint"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

func init() { register(newCheckCommand) }

type checkFlags struct {
	asJSON, strict bool
	owned          []string
	format         string
}

func newCheckCommand() *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use:   "check [PATH...]",
		Short: "Lint policies and agents' settings",
		Long: `Lint policies and agents' settings, with no root and no network.

A folder is searched for settings. With no PATH, check reads the current folder,
the project's egressd.toml, your own settings and the managed ones. The PATH "-"
is standard input. It exits 1 if it finds an error.`,
		Example: "  egressd check\n  egressd check --strict --owned mycorp.com .",
		RunE:    flags.run,
	}
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, "print one JSON object a finding")
	cmd.Flags().BoolVar(&flags.strict, "strict", false, "fail on warnings too")
	cmd.Flags().StringSliceVar(&flags.owned, "owned", nil, "a `DOMAIN` of your own, over which a wildcard draws no warning (repeatable)")
	addFormatFlag(cmd, &flags.format)
	return cmd
}

func (c *checkFlags) run(cmd *cobra.Command, paths []string) error {
	putOffCollection()
	owned, err := c.ownedDomains()
	if err != nil {
		return err
	}
	format, err := foreign.Named(c.format)
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		paths = slices.Concat([]string{"."}, lint.MachineFiles(lint.ProjectFile(), config.DefaultPath, config.ManagedPath))
	}
	files, err := openSettings(cmd.InOrStdin(), paths, format)
	if err != nil {
		return err
	}
	findings := lint.Check(files, owned)
	if err := c.print(cmd.OutOrStdout(), findings); err != nil {
		return err
	}
	for _, f := range files {
		if f.Fault == nil && !f.HasList && (slices.Contains(paths, f.Path) || f.Path == stdinName) {
			tell(cmd.ErrOrStderr(), "%s: %s", printable.String(f.Path), f.NoList())
		}
	}
	if counts := summariseCheck(cmd.ErrOrStderr(), len(files), findings); counts[foreign.Error] > 0 || c.strict && counts[foreign.Warning] > 0 {
		return exitStatus(1)
	}
	return nil
}

func (c *checkFlags) ownedDomains() ([]string, error) {
	var domains []string
	for _, text := range c.owned {
		rule, err := policy.ParseRule(text)
		if err != nil || rule.Kind != policy.NameRule {
			return nil, fmt.Errorf("--owned %q: give a domain, such as mycorp.com", text)
		}
		domains = append(domains, rule.Pattern.Base)
	}
	return domains, nil
}

// openSettings opens each file once, however many paths lead to it.
func openSettings(stdin io.Reader, paths []string, format foreign.Format) ([]*foreign.File, error) {
	var files []*foreign.File
	for _, path := range paths {
		found, err := openPath(stdin, path, format)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(files, func(f *foreign.File) bool {
		path, _ := filepath.Abs(f.Path)
		defer func() { seen[path] = true }()
		return seen[path]
	}), nil
}

func openPath(stdin io.Reader, path string, format foreign.Format) ([]*foreign.File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() && path != "-" {
		return lint.InFolder(path)
	}
	file, err := openFile(stdin, path, format)
	return []*foreign.File{file}, err
}

func (c *checkFlags) print(w io.Writer, findings []foreign.Remark) error {
	out := bufio.NewWriter(w) // keeps the first error for Flush
	encoder := json.NewEncoder(out)
	for _, f := range findings {
		if c.asJSON {
			_ = encoder.Encode(struct { //nolint:errchkjson // see out
				File    string `json:"file"`
				Line    int    `json:"line"`
				Level   string `json:"level"`
				Message string `json:"message"`
			}{f.Source.File, f.Source.Line, f.Level.String(), printable.String(f.Message)})
		} else {
			_, _ = fmt.Fprintf(out, "%s: %s: %s\n", printable.String(f.Source.String()), f.Level, printable.String(f.Message))
		}
	}
	return out.Flush()
}

// summariseCheck says what was read, so that finding nothing cannot pass for a clean result.
func summariseCheck(w io.Writer, files int, findings []foreign.Remark) map[foreign.Level]int {
	counts := map[foreign.Level]int{}
	for _, f := range findings {
		counts[f.Level]++
	}
	if files == 0 {
		tell(w, "found no policy and no agent's settings, so nothing was checked; name a file to check it")
	} else {
		tell(w, "checked %s: %s, %s", counted(files, "file"), counted(counts[foreign.Error], "error"), counted(counts[foreign.Warning], "warning"))
	}
	return counts
}

func counted(n int, noun string) string { return printable.Plural(uint64(n), noun) }

func addFormatFlag(cmd *cobra.Command, into *string) {
	cmd.Flags().StringVar(into, "format", "", "read named files in `FORMAT` and do not detect it: "+strings.Join(foreign.Names(), ", "))
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(foreign.Names(), cobra.ShellCompDirectiveNoFileComp))
}
