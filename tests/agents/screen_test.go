//go:build agents

package agents

import (
	"strings"
	"time"
)

const (
	prompt = "shell-prompt>"
	ended  = "ended-with-" // and the status
)

// screen is dev's interactive bash, under tmux.
type screen struct{ desk }

func (d desk) openScreen() screen {
	d.shell("tmux -f /dev/null new -d -x 160 -y 50 env 'PS1=" + prompt + " ' bash --norc").OK()
	s := screen{d}
	d.t.Cleanup(func() {
		if d.t.Failed() {
			d.t.Log(s.text())
		}
	})
	s.awaitShell()
	return s
}

func (s screen) text() string {
	return strings.TrimSpace(s.dev.Run("tmux", "capture-pane", "-p", "-J").OK().Stdout)
}

func (s screen) press(keys ...string) {
	s.dev.Run(append([]string{"tmux", "send-keys"}, keys...)...).OK()
}

func (s screen) await(text string) {
	s.t.Helper()
	s.Eventually("the screen to show "+text, func() bool { return strings.Contains(s.text(), text) })
}

func (s screen) awaitShell() {
	s.t.Helper()
	s.Eventually("the shell's prompt", func() bool { return strings.HasSuffix(s.text(), prompt) })
}

// enter types a line, and presses Enter until the screen shows text. The agents take an Enter
// that follows the line too closely for part of a paste.
func (s screen) enter(line, text string) {
	s.t.Helper()
	s.press("-l", line)
	s.await(line)
	s.repeat("Enter", text)
}

// repeat presses a key, at a person's pace, until the screen shows text.
func (s screen) repeat(key, text string) {
	s.t.Helper()
	var pressed time.Time
	time.Sleep(500 * time.Millisecond) // a dialog ignores keys that come as it opens
	s.Eventually("the screen to show "+text, func() bool {
		now := s.text()
		shown := strings.Contains(now, text)
		if !shown && strings.HasSuffix(now, prompt) {
			s.t.Fatalf("the command ended before it showed %q", text)
		}
		if !shown && time.Since(pressed) > 2*time.Second {
			s.press(key)
			pressed = time.Now()
		}
		return shown
	})
}

// launch runs a command on a clear screen, and waits for text.
func (s screen) launch(command, text string) {
	s.t.Helper()
	s.press("clear", "Enter")
	s.Eventually("a clear screen", func() bool { return s.text() == prompt })
	s.press(command+"; echo "+ended+"$?", "Enter")
	s.await(text)
}

// quit ends an agent as a person would, and requires that it ends well.
func (s screen) quit() {
	s.t.Helper()
	s.enter("/exit", ended+"0")
}
