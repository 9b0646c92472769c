package tests

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestAMembersSecretsAreReadWithTheirRights(t *testing.T) {
	m := newMemberLab(t)
	var mu sync.Mutex
	var received []string
	m.World.Web.HandleFunc("listed.test/login", func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		received = append(received, r.Header.Get("Authorization"))
	})
	const (
		roots, alices = "made-up-value-of-roots-0123456789", "made-up-value-of-alices-0123456789"
		login         = ` -- sh -c 'env; cat key; curl -fsS -H "Authorization: Bearer $TOKEN" https://listed.test/login'`
		list          = "allow = [\"listed.test\"]\n[secrets.TOKEN]\nhosts = [\"listed.test\"]\nfile = %q\n"
	)
	rootsFile := m.Write("/etc/egressd/secrets/deploy", roots+"\n")
	m.check(os.Chmod(rootsFile, 0o600))
	stealing, own := m.Write("stealing.toml", fmt.Sprintf(list, rootsFile)), m.Write("own.toml", fmt.Sprintf(list, m.alice.app+"/key"))

	wantSilentOn(t, m.alice.types("TOKEN="+alices+" egressd run --secret TOKEN=listed.test"+login).OK().Says("TOKEN="), alices)
	wantSilentOn(t, m.alice.types("echo "+alices+" >key; egressd run --policy "+own+login).OK(), alices)
	m.alice.types("egressd run --secret TOKEN=listed.test" + login).Exits(125).Says("not set")

	m.bob.types("egressd run --policy " + own + login).Exits(125).Says("permission denied")
	m.alice.types("egressd run --policy " + stealing + login).Exits(125).Says("permission denied")
	m.alice.types("cp "+stealing+" egressd.toml; egressd trust; egressd run"+login).Exits(125).Says(rootsFile, "permission denied")
	m.Write(machinePolicy, fmt.Sprintf(list, rootsFile))
	m.bob.types("egressd run -- echo started").OK().Says("started", "TOKEN")
	wantSilentOn(t, m.bob.types("egressd run"+login).Fails(), roots)

	m.Outside.Shell("egressd run" + login).OK() // the control: root's own run has root's secret
	mu.Lock()
	defer mu.Unlock()
	if want := []string{"Bearer " + alices, "Bearer " + alices, "Bearer " + roots}; !slices.Equal(received, want) {
		t.Errorf("the server got %q, want %q", received, want)
	}
}

func TestAJoinedRunTrustsAnInspectingGuard(t *testing.T) {
	m := newMemberLab(t)
	m.Attach(`allow = ["GET https://listed.test/"]`)
	const curl = "egressd run --cgroup agent.slice -- curl -fsS https://listed.test/"
	m.alice.types(curl).OK().Says("hello from listed.test")
	m.alice.types(curl + "posted --data x").Fails().Says("403")
	posted := func() bool {
		return slices.ContainsFunc(m.World.Hits(), func(hit lab.Hit) bool { return hit.Data == "/posted" })
	}
	if posted() {
		t.Fatal("the request that was refused reached the server")
	}
	if m.alice.types("curl -sS https://listed.test/posted --data x").OK(); !posted() {
		t.Error("the control did not reach the server")
	}
}
