package advice

import (
	"bufio"
	"strings"
	"testing"

	"github.com/creack/pty"
)

func TestColourOnATerminal(t *testing.T) {
	screen, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	defer terminal.Close()
	t.Setenv("TERM", "xterm")
	for noColor, want := range map[string]bool{"": true, "1": false} {
		t.Setenv("NO_COLOR", noColor)
		if err := NewPrinter(terminal, Plain).Print(sample); err != nil {
			t.Fatal(err)
		}
		if line, _ := bufio.NewReader(screen).ReadString('\n'); strings.Contains(line, "\x1b[31mdeny") != want {
			t.Errorf("NO_COLOR=%s: %q", noColor, line)
		}
	}
}
