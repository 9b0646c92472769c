package tests

import (
	"os"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestSeveralPolicyFilesAreJoined(t *testing.T) {
	l := lab.New(t)
	l.World.Site("first.test", "a.tool.test", "denied.tool.test", "added.test")
	theirs := l.Write("srt-settings.json", `{"network": {"allowedDomains": ["*.tool.test"]}}`)
	last := l.Write("last.toml", allow("denied.tool.test")+"\n")
	guard := l.Attach(allow("first.test")+"\n"+list("deny", "denied.tool.test"), "--policy", theirs, "--policy", last)

	curl(guard.Cgroup, "https://first.test").OK()
	curl(guard.Cgroup, "https://a.tool.test").OK()
	for _, name := range []string{"denied.tool.test", "added.test"} {
		curl(guard.Cgroup, "https://"+name).Fails()
		wantUnseen(t, l, name)
		curl(l.Outside, "https://"+name).OK()
	}

	guard.Control("allow", "added.test").OK()
	curl(guard.Cgroup, "https://added.test").OK()
	text, err := os.ReadFile(last)
	if must(t, err); !strings.Contains(string(text), "added.test") || strings.Contains(policyText(t, guard), "added.test") {
		t.Errorf("the edit did not go to the last file, which is now\n%s", text)
	}

	// An edit of an earlier file reaches the guard too.
	l.Egressd("deny", "--policy", guard.File, "added.test").OK()
	curl(guard.Cgroup, "https://added.test").Fails()
}
