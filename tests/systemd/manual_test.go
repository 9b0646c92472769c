//go:build systemd

package systemd

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// withManual gives a bed the pages of the manual.
var withManual = []string{"--copy", "../../docs", "--copy", "../../README.md"}

// blocksOf returns a page's blocks of code in one language.
func (s *system) blocksOf(page, language string) (blocks []string) {
	text, err := os.ReadFile("/bed/" + page)
	if err != nil {
		s.t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// reader is an ordinary user, whose sudo wants a password each time, typing the manual's shell blocks in order.
type reader struct {
	*system
	blocks []string
	folder string
}

func (s *system) newReader(pages ...string) *reader {
	r := &reader{system: s, folder: "egressd"}
	for _, page := range pages {
		r.blocks = append(r.blocks, s.blocksOf(page, "sh")...)
	}
	// The stand-in for claude fetches each host that it is told to, and fails at the first refusal.
	s.Write("/usr/local/bin/claude", "#!/bin/sh -e\nfor host in api.anthropic.com $HOSTS; do curl -fsS \"https://$host/\"; done\n")
	s.Write("/usr/local/bin/password", "#!/bin/sh\necho made-up\n")
	s.Write("/etc/profile.d/reader.sh", `sudo() { SUDO_ASKPASS=/usr/local/bin/password command sudo --askpass --reset-timestamp "$@"; }`+"\n")
	s.sh(`chmod +x /usr/local/bin/claude /usr/local/bin/password
		useradd --create-home --shell /bin/bash --groups sudo dev; echo dev:made-up | chpasswd
		echo 'man-db man-db/auto-update boolean false' | debconf-set-selections; rm -f /var/lib/man-db/auto-update`).OK()
	// The bed has no Go, so its `make package` hands over the package that was built for it.
	s.login("dev", "mkdir egressd app; printf 'package:\n\tmkdir dist; cp %s dist\n' "+s.packageFile("new", "deb")+" >egressd/Makefile").OK()
	return r
}

// next returns the next block, which must be about topic.
func (r *reader) next(topic string) string {
	r.t.Helper()
	if len(r.blocks) == 0 || !strings.Contains(r.blocks[0], topic) {
		r.t.Fatalf("want a block with %q next, got %q", topic, r.blocks)
	}
	block := r.blocks[0]
	r.blocks = r.blocks[1:]
	return block
}

// start types a script in a new login session, where the agent wants these hosts.
func (r *reader) start(script string, hosts ...string) *lab.Process {
	return r.Outside.Start("runuser", "--login", "dev", "--command",
		"set -e; cd "+r.folder+"; export HOSTS="+quote(strings.Join(hosts, " "))+"\n"+script)
}

func (r *reader) types(script string, hosts ...string) lab.Result {
	r.t.Helper()
	return r.start(script, hosts...).Wait()
}

func TestTheFirstPagesInOrder(t *testing.T) {
	inBed(t, func(s *system) {
		const model, usual, later, asked = "api.anthropic.com", "usual.test", "docs.example.com", "asked.test"
		for _, host := range []string{model, usual, later, asked} {
			s.World.Site(host)
		}
		r := s.newReader("README.md", "docs/install.md", "docs/first-five-minutes.md")

		r.types(r.next("apt install")).OK()
		r.folder = "app"
		r.types(r.next("egressd run"), later).Fails().Says("hello from "+model, "egressd trust --allow "+later)
		r.next("make test") // which is what runs this

		r.types(r.next("doctor")).OK()
		r.types(r.next("systemctl enable")).OK().Says("hello from " + model)
		machinePolicy := s.sh("cat %s", policyFile).OK().Stdout

		r.types(r.next("egressd run")).OK().Says("hello from " + model)
		r.types(r.next("audit"), usual).OK().Says("hello from "+usual, "audited")
		r.types(r.next("report")).OK().Says(model, usual, "curl")
		r.types(r.next("suggest")).OK()
		r.types("sed -i /" + later + "/d egressd.toml").OK() // a line that the reader does not recognise
		r.types(r.next("trust"), usual, later).Fails().Says("hello from "+usual, "egressd trust --allow "+later)
		if s.World.DNS.Asked(later) {
			t.Errorf("%s was looked up before it was allowed", later)
		}

		r.types("egressd explain " + usual).OK()
		r.types(r.next("explain")).Exits(1).Says(later, "unlisted")
		waiting := r.start("egressd run -- sh -c 'until curl -fsS https://" + later + "; do sleep 0.1; done'")
		waiting.Await("Could not resolve")
		r.types(r.next("--allow")).OK()
		waiting.Wait().OK().Says("hello from " + later)

		asking := r.start("echo a | " + r.next("ask"))
		asking.Await("waiting")
		r.types(r.next("watch"), asked).OK().Says("hello from " + asked)
		asking.Await("trusted copy")
		r.types("egressd run -- claude", usual, later, asked).OK()
		if len(r.blocks) > 0 {
			t.Errorf("blocks that were not typed: %q", r.blocks)
		}

		s.requireRefused(func(script string) lab.Result { return r.types("egressd run -- " + script) })
		s.requireRefused(s.asAgent)
		s.requireRefused(s.slice("agent.slice"))
		s.inSlice("agent.slice", get(usual)).Fails()
		if now := s.sh("cat %s", policyFile).OK().Stdout; now != machinePolicy {
			t.Errorf("the machine's policy became:\n%s", now)
		}
	}, withManual...)
}
