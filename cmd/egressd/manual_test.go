package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestManPageKeepsHelpAsText(t *testing.T) {
	cmd := &cobra.Command{Use: "allow RULE", Short: "Allow", Long: ".example.com and *.example.com\n.so \\fB 'x'", Run: func(*cobra.Command, []string) {}}
	cmd.Flags().String("for", "", "lapse after `DURATION`")
	(&cobra.Command{Use: "egressd"}).AddCommand(cmd)
	page := manPage(cmd)
	for _, want := range []string{
		"egressd\\-allow \\- Allow\n",
		"\n\\&.example.com and *.example.com\n\\&.so \\efB \\(aqx\\(aq\n",
		"\\fB\\-\\-for\\fR \\fIDURATION\\fR\n",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("no %q in\n%s", want, page)
		}
	}
}
