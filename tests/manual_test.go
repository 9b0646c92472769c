package tests

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// manualAgent stands in for claude. It fetches each host that it is told to, and fails at the first refusal.
const manualAgent = `#!/bin/sh -e
for host in api.anthropic.com $HOSTS; do curl -fsS "https://$host/"; done`

// manualReader is a user who types the shell blocks of a page, in order.
type manualReader struct {
	sandboxLab
	blocks []string
}

func newManualReader(t *testing.T, page string) *manualReader {
	text, err := os.ReadFile(filepath.Join("..", "docs", page))
	must(t, err)
	r := &manualReader{sandboxLab: newSandboxLab(t)}
	for _, block := range regexp.MustCompile("(?s)```sh\r?\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		r.blocks = append(r.blocks, block[1])
	}
	agent := r.Write("bin/claude", manualAgent)
	must(t, os.Chmod(agent, 0o755))
	r.user = r.user.With("PATH=" + filepath.Dir(agent) + ":" + filepath.Dir(lab.Binary()) + ":/usr/bin:/bin")
	return r
}

// next returns the shell that runs the next block, which must be about topic.
func (r *manualReader) next(topic string) []string {
	r.t.Helper()
	if len(r.blocks) == 0 || !strings.Contains(r.blocks[0], topic) {
		r.t.Fatalf("want a block with %q next, got %q", topic, r.blocks)
	}
	block := r.blocks[0]
	r.blocks = r.blocks[1:]
	return []string{"sh", "-ec", block}
}

// wanting returns the user, with an agent that wants these hosts.
func (r *manualReader) wanting(hosts ...string) *lab.Cgroup {
	return r.user.With("HOSTS=" + strings.Join(hosts, " "))
}

func TestTheFirstFiveMinutes(t *testing.T) {
	const usual, later, asked, stranger = "usual.test", "docs.example.com", "asked.test", "stranger.test"
	r := newManualReader(t, "first-five-minutes.md")
	for _, host := range []string{"api.anthropic.com", usual, later, asked, stranger} {
		r.World.Site(host)
	}
	agent := []string{"sudo", "egressd", "run", "--", "claude"}

	r.user.Run(r.next("init")...).OK()
	r.user.Run(agent...).OK().Says("hello from api.anthropic.com")

	r.wanting(usual).Run(r.next("audit")...).OK().Says("hello from "+usual, "audited")
	r.user.Run(r.next("tail")...).OK().Says("audit", usual, "curl")

	r.user.Run(r.next("suggest")...).OK()
	r.wanting(usual, later).Run(r.next("run")...).Fails().Says("hello from "+usual, "sudo egressd allow "+later)
	wantUnasked(t, r.Lab, later)

	r.user.Run(r.next("explain")...).Exits(1).Says(later, "unlisted")
	waiting := r.user.Start("sudo", "egressd", "run", "--", "sh", "-c", "until curl -fsS https://"+later+"; do sleep 0.1; done")
	waiting.Await("Could not resolve")
	r.user.Run(r.next("allow")...).OK()
	waiting.Wait().OK().Says("hello from " + later)

	held := r.wanting(asked).Start(r.next("watch")...)
	held.Await("hello from api.anthropic.com")
	answer := r.user.Command(r.next("ask")...)
	answer.Stdin = strings.NewReader("a\n")
	asking := r.Start(answer)
	asking.Await("curl -fsS https://" + asked)
	held.Wait().OK().Says("hello from " + asked)

	r.user.Run(r.next("lock")...).OK()
	r.wanting(usual, later, asked, stranger).Run(agent...).Fails().Says("hello from "+asked, "sudo egressd allow "+stranger)
	wantUnasked(t, r.Lab, stranger)
	r.wanting(stranger).Shell("claude").OK().Says("hello from " + stranger)

	if len(r.blocks) > 0 {
		t.Errorf("blocks that were not run: %q", r.blocks)
	}
}
