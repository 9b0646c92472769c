package container

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// The real engines are in tests/systemd.

func TestLocate(t *testing.T) {
	id, inner := strings.Repeat("a", 64), strings.Repeat("b", 64)
	spell := strings.NewReplacer("ID", id, "INNER", inner).Replace
	for name, want := range map[string]place{
		"agent.slice/docker-ID.scope":                           {id: id, group: "agent.slice/docker-ID.scope"},
		"docker/ID":                                             {id: id, group: "docker/ID"},
		"machine.slice/libpod-ID.scope/container":               {id: id, group: "machine.slice/libpod-ID.scope"},
		"system.slice/web.service/libpod-payload-ID":            {id: id, group: "system.slice/web.service/libpod-payload-ID"},
		"agent.slice/libpod-conmon-ID.scope":                    {id: id, group: "agent.slice/libpod-conmon-ID.scope", monitor: true},
		"agent.slice/docker-ID.scope/libpod-conmon-INNER.scope": {id: id, group: "agent.slice/docker-ID.scope"},
		"machine.slice/machine-libpod_pod_ID.slice":             {},
		"agent.slice/docker-abc.scope":                          {},
		"":                                                      {},
	} {
		want.group = spell(want.group)
		if got := locate(spell(name)); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestFindRefusesWhatIsNoName(t *testing.T) {
	for _, name := range []string{"", "--latest", "../images/x", "a b", "a\x1b[2J"} {
		_, err := Find(t.Context(), name)
		if err == nil || !strings.Contains(err.Error(), "docker ps") || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestPodmanSiblings(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"aardvark.pid": "351",
		"front":        "10.89.0.1,fd00::1 192.0.2.53\nme 10.89.0.2  app\nx 10.89.0.3 fd00::3 DB,store 192.0.2.53\ny  fd00::4 six,store\n",
		"other":        "10.89.1.1\nz 10.89.1.2  hidden\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	names := podmanSiblings(dir, []string{"me"})
	for name, want := range map[string]string{
		"app":           "[10.89.0.2]",
		"db":            "[10.89.0.3 fd00::3]",
		"db.dns.podman": "[10.89.0.3 fd00::3]",
		"store":         "[10.89.0.3 fd00::3 fd00::4]",
		"six":           "[fd00::4]",
		"hidden":        "[]",
	} {
		if got := fmt.Sprint(names[name]); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestCacheSparesAFailingEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads int
		var failure error
		c := cache{read: func(context.Context) (directory, error) {
			reads++
			return directory{"db": {netip.AddrFrom4([4]byte{10, 0, 0, byte(reads)})}}, failure
		}}
		expect := func(after time.Duration, want string, wantReads int) {
			t.Helper()
			time.Sleep(after)
			if got := fmt.Sprint(c.lookup("DB.")); got != want || reads != wantReads {
				t.Errorf("got %s after %d reads, want %s after %d", got, reads, want, wantReads)
			}
		}
		expect(0, "[10.0.0.1]", 1)
		expect(siblingLife/2, "[10.0.0.1]", 1)
		expect(siblingLife, "[10.0.0.2]", 2)
		failure = errors.New("down")
		expect(2*siblingLife, "[10.0.0.2]", 3)
		expect(2*siblingLife, "[10.0.0.2]", 3)
		failure = nil
		expect(siblingRetry, "[10.0.0.4]", 4)
	})
}
