package tests

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// sandboxScreen is an interactive bash under tmux, in which $RUN starts a sandbox.
type sandboxScreen struct{ sandboxLab }

// onEachScreen covers the three ways in which egressd gets its terminal.
func onEachScreen(t *testing.T, test func(sandboxScreen)) {
	for _, way := range []string{"use_pty", "!use_pty", "root"} {
		t.Run(way, func(t *testing.T) {
			s := sandboxScreen{newSandboxLab(t)}
			run := "sudo egressd run --"
			if way == "root" {
				s.user, run = s.Outside.With("TERM=xterm"), "egressd run --user dev --"
			} else {
				s.sudoers(way, "ALL")
			}
			s.user = s.user.With("RUN=" + run)
			s.Write("/etc/egressd/policy.toml", "allow = ['listed.test']\n")
			s.tmux("-f", os.DevNull, "new", "-d", "-x", "100", "-y", "40", "env", "PS1=outer$ ", "bash", "--norc")
			s.shows(`outer\$$`)
			test(s)
		})
	}
}

func (s sandboxScreen) tmux(args ...string) string {
	s.t.Helper()
	return s.user.Run(append([]string{"tmux"}, args...)...).OK().Stdout
}

func (s sandboxScreen) press(keys ...string) { s.tmux(append([]string{"send-keys"}, keys...)...) }

// enter types a line, and waits for the screen to match pattern.
func (s sandboxScreen) enter(line, pattern string) {
	s.t.Helper()
	s.press("-l", line+"\r")
	s.shows(pattern)
}

// shows waits for a pattern, in which $ is the end of the text on the screen.
func (s sandboxScreen) shows(pattern string) {
	s.t.Helper()
	var text string
	for deadline := time.Now().Add(lab.Patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		text = strings.TrimSpace(s.tmux("capture-pane", "-p"))
		if regexp.MustCompile("(?s)" + pattern).MatchString(text) {
			return
		}
	}
	s.t.Fatalf("the screen never matched %q:\n%s", pattern, text)
}

func TestSandboxTerminalShell(t *testing.T) {
	onEachScreen(t, func(s sandboxScreen) {
		s.enter("$RUN env PS1='inner$ ' bash --norc", `--norc\ninner\$$`)
		s.enter("sh -c 'echo job-$((1+1)); exec cat'", `job-2$`)
		s.press("C-z")
		s.shows(`Stopped.*inner\$$`)
		s.enter("fg", `fg\nsh -c[^\n]*$`)
		s.enter("echoed", `echoed\nechoed$`)
		s.press("C-c")
		s.shows(`\^C\ninner\$$`)
		s.enter("suspend", `suspend.*Stopped.*outer\$$`)
		s.enter("fg", `inner\$$`)
		s.enter("exit 3", `exit 3\nexit\nouter\$$`)
		s.enter("echo status=$?", `status=3`)
	})
}

func TestSandboxTerminalKeys(t *testing.T) {
	onEachScreen(t, func(s sandboxScreen) {
		program := s.Write("program", `import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b" interrupt\n"))
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"size %dx%d\n" % tuple(os.get_terminal_size())))
print("ready")
for line in sys.stdin:
    print("read", line.strip())
`)
		s.enter("$RUN /usr/bin/python3 "+program, `ready$`)
		s.press("C-c")
		s.shows(`interrupt$`)
		s.enter("one", `ready\n\^C interrupt\none\nread one$`)
		s.tmux("resize-window", "-x", "90", "-y", "35")
		s.shows(`size 90x35$`)
		for _, word := range []string{"two", "three"} {
			s.press("C-z")
			s.shows(`Stopped[^\n]*\nouter\$$`)
			s.enter("fg", `fg\n[^\n]*program`)
			s.enter(word, `read `+word+`$`)
		}
		s.press("C-d")
		s.shows(`outer\$$`)
		s.enter("echo status=$?", `status=0`)
	})
}

func TestSandboxTerminalEditor(t *testing.T) {
	onEachScreen(t, func(s sandboxScreen) {
		s.enter("$RUN nano /tmp/note", `GNU nano`)
		s.press("before ", "C-t", "C-z")
		s.shows(`Stopped[^\n]*\nouter\$$`)
		s.enter("fg", `GNU nano.*before`)
		s.press("after", "C-s", "C-x")
		s.shows(`outer\$$`)
		s.enter("cat /tmp/note", `\nbefore after\n`)
	})
}

func TestSandboxTerminalInterruptEndsALoop(t *testing.T) {
	onEachScreen(t, func(s sandboxScreen) {
		s.enter(`for i in 1 2; do $RUN sh -c "echo round-$i; exec cat"; done`, `round-1$`)
		s.press("C-c")
		s.shows(`round-1\n\^C\s*outer\$$`)
		s.enter("echo status=$?", `status=130`)
	})
}

func TestSandboxTerminalBackgroundAndPipeline(t *testing.T) {
	onEachScreen(t, func(s sandboxScreen) {
		s.enter(`set -b; $RUN sh -c 'read word; echo got-$word' &`, `Stopped`)
		s.enter("fg", `fg\n[^\n]*word'$`)
		s.enter("typed", `got-typed\nouter\$$`)
		s.enter(`$RUN sh -c 'read word; echo got-$word' | tr a-z A-Z`, `A-Z$`)
		s.enter("piped", `GOT-PIPED.*outer\$$`)
	})
}

// The command takes the terminal for a question, and then its neighbour needs it back.
func TestSandboxTerminalGoesBackToANeighbour(t *testing.T) {
	s := sandboxScreen{newSandboxLab(t)}
	s.user = s.Outside
	s.tmux("-f", os.DevNull, "new", "-d", "env", "PS1=outer$ ", "bash", "--norc")
	s.shows(`outer\$$`)
	s.enter(`egressd run -- sh -c 'head -1; exec sleep 600' | sh -c 'read a; echo got-$a; read b </dev/tty; echo got-$b'`, `got-\$b'$`)
	s.enter("one", `got-one$`)
	s.enter("two", `got-two$`)
	s.press("C-c")
	s.shows(`outer\$$`)
}

func TestSandboxTerminalIsTheUsers(t *testing.T) {
	s := sandboxScreen{newSandboxLab(t)}
	s.tmux("-f", os.DevNull, "new", "-d", `sudo egressd run -- sh -c 'echo written >/dev/stderr; cat'`)
	s.shows(`written$`)
}
