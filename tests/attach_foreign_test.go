package tests

import (
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestAttachAdvisesAFlagForAnotherToolsList(t *testing.T) {
	l := lab.New(t)
	l.World.Site("secret.test")
	settings := l.Write("settings.json", `{"sandbox": {"network": {"allowedDomains": ["listed.test"]}}}`)
	guard := l.Attach("", "--policy", settings)
	guard.Shell("curl -fsS https://secret.test").Exits(6)
	guard.Daemon.Await("add --allow secret.test")
	guard.Control("explain", "secret.test").Exits(1).Says("add --allow secret.test")
	l.Egressd("explain", "--policy", settings, "secret.test").Exits(1).Says("add --allow secret.test")
}
