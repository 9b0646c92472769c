package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
)

const (
	questionPoll = 100 * time.Millisecond
	askPrompt    = "  allow it? [o]nce, [a]lways, [d]eny, [n]ever: "
)

var choices = map[string]choice{
	"o": {approve: true}, "once": {approve: true},
	"a": {approve: true, lasting: true}, "always": {approve: true, lasting: true},
	"d": {}, "deny": {}, "no": {}, "n": {lasting: true}, "never": {lasting: true},
}

// converse puts each question to a person in turn, until the input ends. Guards may come and go.
func (f *askFlags) converse(cmd *cobra.Command) error {
	tell(cmd.ErrOrStderr(), "waiting for questions, which only watch mode asks; Ctrl-C leaves")
	input := bufio.NewReader(os.Stdin)
	for said := false; ; {
		guards, err := f.guard.all()
		if err != nil && !errors.Is(err, errNoGuard) {
			return err
		}
		mine := keep(guards, maySteer)
		if len(mine) == 0 && len(guards) > 0 && f.guard.given {
			return errors.New("only root answers for that guard: run this with sudo")
		}
		open, err := questionsOf(mine)
		if errors.Is(err, fs.ErrPermission) && !said {
			tell(cmd.ErrOrStderr(), "%v", err)
			said = true
		}
		if len(open) == 0 {
			time.Sleep(questionPoll)
		} else if err := put(cmd, open, input); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// nextQuestion takes the one whose guard, and then whose program, has the fewest open, so that a
// flood from another cannot keep it waiting.
func nextQuestion(open []question) question {
	type program struct{ cgroup, comm string }
	perGuard, perProgram := map[string]int{}, map[program]int{}
	for _, q := range open {
		perGuard[q.Cgroup]++
		perProgram[program{q.Cgroup, q.Comm}]++
	}
	return slices.MinFunc(open, func(a, b question) int {
		return cmp.Or(perGuard[a.Cgroup]-perGuard[b.Cgroup], perProgram[program{a.Cgroup, a.Comm}]-perProgram[program{b.Cgroup, b.Comm}])
	})
}

// put shows one question and acts on the answer.
func put(cmd *cobra.Command, open []question, input *bufio.Reader) error {
	q := nextQuestion(open)
	discardTypedAhead(input)
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "\n%s  %s\n  guard:   %s\n  program: %s (pid %d)\n  command: %s\n", q.Time.Local().Format(time.TimeOnly),
		printable.String(q.Host), printable.String(q.Guard), printable.String(q.Comm), q.PID, printable.String(q.Command))
	if len(open) > 1 {
		fmt.Fprintf(out, "  %d more waiting\n", len(open)-1)
	}
	c, err := readChoice(out, input)
	if err != nil {
		return err
	}
	// One guard's trouble, such as having ended meanwhile, must not leave the others unanswered.
	if answered, err := answer(cmd, registry.Entry{Name: q.Cgroup}, q.Host, c); err != nil {
		tell(cmd.ErrOrStderr(), "%v", err)
	} else if !answered {
		tell(cmd.ErrOrStderr(), "the question about %s is no longer open", q.Host)
	}
	return nil
}

func readChoice(out io.Writer, input *bufio.Reader) (choice, error) {
	for {
		fmt.Fprint(out, askPrompt)
		line, err := input.ReadString('\n')
		if c, understood := choices[strings.ToLower(strings.TrimSpace(line))]; understood {
			return c, nil
		} else if err != nil {
			return c, err
		}
	}
}

// discardTypedAhead keeps keys that were pressed earlier from answering a question not yet seen.
func discardTypedAhead(input *bufio.Reader) {
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		_ = unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH)
		_, _ = input.Discard(input.Buffered())
	}
}
