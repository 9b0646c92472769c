//go:build systemd

package systemd

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
)

const (
	madeUpToken = "tok_MadeUp0123456789abcdefghijKLMNOPQRS"
	useToken    = `curl -fsS -H "Authorization: Bearer $TOKEN" https://listed.test/token`
)

// setUpInspection has the service guard a secret, and returns the code under a heading of its manual page.
func (s *system) setUpInspection(heading string) (recipe string) {
	s.t.Helper()
	s.World.Web.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "real=%t\n", r.Header.Get("Authorization") == "Bearer "+madeUpToken)
	})
	s.install()
	s.sh("umask 077; echo %s >/etc/egressd/token", madeUpToken).OK()
	s.enable("allow = [\"listed.test\"]\n[secrets.TOKEN]\nhosts = [\"listed.test\"]\nfile = \"/etc/egressd/token\"")
	page, _ := os.ReadFile("/usr/share/doc/egressd/docs/inspection.md")
	found := regexp.MustCompile("(?s)# " + heading + "\n.*?```\\w+\n(.*?)```").FindSubmatch(page)
	if found == nil {
		s.t.Fatalf("the manual has no recipe under %q", heading)
	}
	return string(found[1])
}

func TestAServiceTrustsItsGuard(t *testing.T) {
	inBed(t, func(s *system) {
		recipe := s.setUpInspection("A service")
		script := s.Write("/usr/local/bin/job", "env\n"+useToken+"\n")
		s.Write("/etc/systemd/system/job.service", recipe+"Type=oneshot\nUser=nobody\nStandardOutput=append:/run/job.out\nExecStart=/bin/sh "+script+"\n")
		first := s.sh("egressd env").OK().Stdout
		s.sh("systemctl restart %s; systemctl start job", service).OK()
		if output := s.sh("cat /run/job.out").Says("real=true").Stdout; strings.Contains(output, madeUpToken) || s.sh("egressd env").Stdout != first {
			t.Errorf("the service saw the value, or a restart changed the variables: %s", output)
		}
	})
}

func TestAContainerTrustsItsGuard(t *testing.T) {
	inBed(t, func(s *system) {
		s.startEngine("docker")
		recipe := strings.TrimSpace(s.setUpInspection("A container"))
		s.sh("%s sh -c %s", strings.Replace(recipe, "IMAGE", borrowUsr+" box", 1), quote(useToken)).OK().Says("real=true")
	})
}
