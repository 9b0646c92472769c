package why

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// inputPatience is how long a hook waits for its input, which a person who tries it does not give.
	inputPatience = time.Second
	// firstReach is how far back a session's first hook looks. A shared guard has older refusals,
	// which were not this session's.
	firstReach = 10 * time.Minute
)

// claudeInput is the part of a Claude Code hook's input that matters here.
type claudeInput struct {
	Session string `json:"session_id"`
	Event   string `json:"hook_event_name"`
}

// WriteClaudeHook answers a Claude Code hook with the refusals that its session has not been told
// of. It writes nothing if there are none.
func WriteClaudeHook(w io.Writer, stdin io.Reader, refusals []Refusal) error {
	input := readClaudeInput(stdin)
	if input.Session != "" {
		refusals = untold(input.Session, refusals)
	}
	if len(refusals) == 0 {
		return nil
	}
	return json.NewEncoder(w).Encode(map[string]map[string]string{"hookSpecificOutput": {
		"hookEventName": cmp.Or(input.Event, "PostToolUse"), "additionalContext": Explain(refusals),
	}})
}

func readClaudeInput(stdin io.Reader) claudeInput {
	read := make(chan claudeInput, 1)
	go func() {
		var input claudeInput
		_ = json.NewDecoder(stdin).Decode(&input) // with no input, the defaults serve
		read <- input
	}()
	select {
	case input := <-read:
		return input
	case <-time.After(inputPatience):
		return claudeInput{}
	}
}

// untold keeps the time of the last refusal that a session was told of in a temporary file. If that
// fails, the session is only told again.
func untold(session string, refusals []Refusal) []Refusal {
	mark := filepath.Join(os.TempDir(), fmt.Sprintf("egressd-why-%.8x", sha256.Sum256([]byte(session))))
	told := time.Now().Add(-firstReach)
	if text, err := os.ReadFile(mark); err == nil {
		_ = told.UnmarshalText(text)
	}
	refusals = slices.DeleteFunc(refusals, func(r Refusal) bool { return !r.Time.After(told) })
	if len(refusals) > 0 {
		latest := slices.MaxFunc(refusals, func(a, b Refusal) int { return a.Time.Compare(b.Time) })
		_ = os.WriteFile(mark, []byte(latest.Time.Format(time.RFC3339Nano)), 0o600)
	}
	return refusals
}
