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
}
