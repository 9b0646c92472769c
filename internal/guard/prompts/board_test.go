//go:build linux

package prompts

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/policy"
)

func rule(t *testing.T, text string) policy.Rule {
	t.Helper()
	parsed, err := policy.ParseRule(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func want(t *testing.T, board *Board, host string, pid uint32, outcome policy.Verdict) <-chan struct{} {
	t.Helper()
	got, settled, _ := board.Ask(rule(t, host), pid, "curl")
	if got != outcome {
		t.Fatalf("%s for process %d gives outcome %d, want %d", host, pid, got, outcome)
	}
	return settled
}

func TestRepeatsAreOneQuestion(t *testing.T) {
	var board Board
	self := uint32(os.Getpid())
	for _, pid := range []uint32{self, self, 2} {
		want(t, &board, "a.test", pid, policy.Ask)
	}
	questions := board.Questions()
	if len(questions) != 1 || questions[0].Count != 2 || !strings.HasPrefix(questions[0].Command, os.Args[0]) {
		t.Fatalf("got %+v", questions)
	}
}

func TestAnApprovalServesOneRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var board Board
		settled := want(t, &board, "a.test", 1, policy.Ask)
		board.Answer(rule(t, "a.test"), policy.Allow)
		<-settled
		want(t, &board, "a.test", 1, policy.Allow)
		want(t, &board, "a.test", 1, policy.Allow) // its lookup for the other family
		time.Sleep(AnswerCovers)
		<-want(t, &board, "a.test", 1, policy.Ask)
	})
}

func TestNoAnswerMeansNoAndALateOneServesTheNextTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var board Board
		<-want(t, &board, "a.test:22", 1, policy.Ask)
		want(t, &board, "a.test:22", 1, policy.Deny)
		for _, open := range board.About(rule(t, "a.test")) {
			board.Answer(open, policy.Allow)
		}
		want(t, &board, "a.test:22", 2, policy.Allow)
		<-want(t, &board, "a.test:22", 3, policy.Ask)
		time.Sleep(listedFor + time.Second)
		if questions := board.Questions(); questions != nil {
			t.Fatalf("still listed: %+v", questions)
		}
	})
}

func TestAFloodBuriesNoQuestion(t *testing.T) {
	var board Board
	flood := func() {
		for i := range 2000 {
			board.Ask(rule(t, fmt.Sprintf("n%d.flood.test", i)), uint32(i), fmt.Sprint("renamed", i))
			board.Ask(rule(t, fmt.Sprintf("flood%d.test", i)), uint32(i), "python3")
		}
	}
	want(t, &board, "before.test", 1, policy.Ask)
	flood()
	want(t, &board, "during.test", 1, policy.Ask)
	flood()
	questions := board.Questions()
	if len(questions) != 2+maxPerDomain+maxPerProgram {
		t.Errorf("there are %d questions", len(questions))
	}
	for _, host := range []string{"before.test", "during.test"} {
		if !slices.ContainsFunc(questions, func(q control.Question) bool { return q.Host == host }) {
			t.Errorf("%s is not among them", host)
		}
	}
}
