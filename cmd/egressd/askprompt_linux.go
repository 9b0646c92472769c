package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/internal/printable"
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

// converse puts each question to a person in turn, until the input ends.
func (f *askFlags) converse(cmd *cobra.Command) error {
	if _, err := f.questions(); err != nil {
		return err
	}
	tell(cmd.ErrOrStderr(), "waiting for questions, which only watch mode asks; Ctrl-C leaves")
	input := bufio.NewReader(os.Stdin)
	for {
		questions, err := f.questions()
		if err != nil {
			return err
		}
		if len(questions) == 0 {
			time.Sleep(questionPoll)
			continue
		}
		if err := f.put(cmd, questions, input); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (f *askFlags) questions() ([]prompts.Question, error) {
	_, reply, err := f.editor.guard.call(control.Request{Op: control.OpQuestions})
	return reply.Questions, err
}

// put shows one question and acts on the answer. It takes the one whose program has the fewest
// open, so that a flood from another cannot keep it waiting.
func (f *askFlags) put(cmd *cobra.Command, open []prompts.Question, input *bufio.Reader) error {
	perProgram := map[string]int{}
	for _, q := range open {
		perProgram[q.Comm]++
	}
	q := slices.MinFunc(open, func(a, b prompts.Question) int { return perProgram[a.Comm] - perProgram[b.Comm] })
	discardTypedAhead(input)
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "\n%s  %s\n  program: %s (pid %d)\n  command: %s\n", q.Time.Local().Format(time.TimeOnly),
		printable.String(q.Host), printable.String(q.Comm), q.PID, printable.String(q.Command))
	if len(open) > 1 {
		fmt.Fprintf(out, "  %d more waiting\n", len(open)-1)
	}
	for {
		fmt.Fprint(out, askPrompt)
		line, err := input.ReadString('\n')
		c, understood := choices[strings.ToLower(strings.TrimSpace(line))]
		if !understood && err != nil {
			return err
		} else if !understood {
			continue
		}
		if err := f.answer(cmd, q.Host, c); !errors.Is(err, exitStatus(1)) {
			return err
		}
		return nil // it was answered elsewhere meanwhile
	}
}

// discardTypedAhead keeps keys that were pressed earlier from answering a question not yet seen.
func discardTypedAhead(input *bufio.Reader) {
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		_ = unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH)
		_, _ = input.Discard(input.Buffered())
	}
}
