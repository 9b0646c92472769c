package tests

import (
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestWhyTellsAnUnprivilegedAgentOfItsOwnGuard(t *testing.T) {
	l := lab.New(t)
	l.World.Site("wanted.test")
	guard, other := l.Attach(""), l.Cgroup("other.slice").Attach("")
	agent := guard.As(lab.Nobody)
	agent.Run("egressd", "why").OK().Says("nothing")
	guard.Control("doctor").OK()
	curl(agent, "https://wanted.test").Fails()
	curl(agent, "http://"+lab.LinkLocal4.String()).Fails()
	curl(other.Cgroup, "https://theirs.test").Fails()

	var told string
	l.Eventually("both refusals", func() bool {
		told = agent.Run("egressd", "why").OK().Says("wanted.test, from curl, 1 attempt", "allow --cgroup agent.slice wanted.test").Stdout
		return strings.Contains(told, "link-local")
	})
	if strings.Contains(told, "theirs") || strings.Contains(told, "egressd-doctor") {
		t.Errorf("a refusal that is not the agent's is in\n%s", told)
	}
	// Without the binary, as in a container, any DNS client can ask.
	agent.Run("dig", "+short", "TXT", "why.egressd.invalid").OK().Says("wanted.test")
	wantUnasked(t, l, "invalid")

	guard.Control("allow", "wanted.test").OK()
	curl(agent, "https://wanted.test").OK()
	if told := agent.Run("egressd", "why").OK().Stdout; strings.Contains(told, "wanted.test") {
		t.Errorf("what is allowed by now is in\n%s", told)
	}
	l.Egressd("why").Exits(2).Says("not inside")
}

func TestWhyInANetworkNamespaceOfItsOwn(t *testing.T) {
	l := lab.New(t)
	l.Attach("").Run("unshare", "--net", "sh", "-ec", `ip link set lo up
		ip link add v0 type veth peer name v1; ip link set v0 up; ip link set v1 up
		ip addr add 192.0.2.200/24 dev v0; ip route add default via 192.0.2.201
		for try in $(seq 200); do curl -s https://wanted.test || egressd why | grep wanted.test && exit; sleep 0.05; done; exit 1`).OK()
}

func TestWhysHookTellsASessionOnce(t *testing.T) {
	l := lab.New(t)
	const hook = `echo '{"session_id":"s","hook_event_name":"PostToolUseFailure"}' | TMPDIR=. egressd why --hook claude`
	said := l.Egressd("run", "--", "sh", "-c", "cd $(mktemp -d); "+hook+"; curl -s https://first.test; "+hook+"; "+hook+"; curl -s https://second.test; "+hook).OK()
	type output struct {
		HookSpecificOutput struct{ HookEventName, AdditionalContext string }
	}
	outputs := linesOf[output](t, said.Stdout)
	if len(outputs) != 2 {
		t.Fatalf("the hook printed %s", said.Stdout)
	}
	for i, host := range []string{"first.test", "second.test"} {
		if got := outputs[i].HookSpecificOutput; got.HookEventName != "PostToolUseFailure" || strings.Count(got.AdditionalContext, "\n- ") != 1 ||
			!strings.Contains(got.AdditionalContext, host) {
			t.Errorf("%+v", got)
		}
	}
	if outside := l.Outside.Shell(hook).OK(); outside.Stdout+outside.Stderr != "" {
		t.Errorf("with no guard, the hook printed %q", outside.Stdout+outside.Stderr)
	}
}
