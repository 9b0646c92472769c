package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/config/lint"
	"github.com/egressd/egressd/policy"
)

func init() { register(newImportCommand) }

func newImportCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "import FILE...",
		Short: "Convert other tools' allowlists to a policy",
		Long: `Convert other tools' allowlists to a policy, on standard output.

Each entry keeps the meaning that its tool gives it, and several files merge as
their tool would merge them. An entry that cannot be kept exactly is left out or
narrowed, and named; import then exits 1. The FILE "-" is standard input.`,
		Example: "  egressd import .claude/settings.json > policy.toml\n  egressd import --format squid allowlist.txt",
		RunE:    func(cmd *cobra.Command, paths []string) error { return runImport(cmd, paths, format) },
	}
	addFormatFlag(cmd, &format)
	return cmd
}

func runImport(cmd *cobra.Command, paths []string, formatName string) error {
	if len(paths) == 0 {
		return usageError(cmd, errors.New("name a file to import, such as .claude/settings.json"))
	}
	format, err := foreign.Named(formatName)
	if err != nil {
		return err
	}
	putOffCollection()
	files := make([]*foreign.File, len(paths))
	for i, path := range paths {
		if files[i], err = openFile(cmd.InOrStdin(), path, format); err != nil {
			return err
		}
	}
	list := foreign.Read(files...)
	if list.Require(files...); list.Err() != nil {
		return list.Err()
	}
	if len(list.Layer.Rules[policy.AllowList]) == 0 && len(list.Layer.Presets) == 0 {
		list.Advice = append(list.Advice, "the allow list is empty")
	}
	list.Remarks = append(list.Remarks, lint.Hosts(list, nil)...)
	slices.SortStableFunc(list.Remarks, foreign.Remark.Compare)
	if err := importedDocument(files, list).Write(cmd.OutOrStdout()); err != nil {
		return err
	}
	return tellConversion(cmd.ErrOrStderr(), list)
}

// stdinName stands in messages for the file that "-" names.
const stdinName = "stdin"

func openFile(stdin io.Reader, path string, format foreign.Format) (*foreign.File, error) {
	if path != "-" {
		return foreign.Open(path, format)
	}
	data, err := foreign.ReadAll(stdin)
	return foreign.Parse(stdinName, data, format), err
}

func importedDocument(files []*foreign.File, list *foreign.List) *config.Document {
	document := config.FromLayer(list.Layer)
	for _, f := range files {
		document.Header = append(document.Header, fmt.Sprintf("Imported from %s (%s).", f.Path, f.Format.Name()))
	}
	for _, remark := range list.Remarks {
		if remark.IsLoss() {
			document.Footer = append(document.Footer, remark.String())
		}
	}
	return &document
}

// tellConversion says how the result differs from its source. Leaving an entry out is a negative answer.
func tellConversion(w io.Writer, list *foreign.List) error {
	for _, remark := range list.Remarks {
		if remark.Concerns() {
			tell(w, "%s", remark)
		}
	}
	for _, advice := range list.Advice {
		tell(w, "note: %s", advice)
	}
	if slices.ContainsFunc(list.Remarks, foreign.Remark.IsLoss) {
		return exitStatus(1)
	}
	return nil
}
