//go:build systemd

// Package systemd tests the real packages on a booted system. Each test gets a
// fresh one from tests/beds, with no link to this machine's network. Run them
// with `make test-systemd`, which builds the packages first.
package systemd

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

const (
	service    = "egressd@agent.slice.service"
	policyFile = "/etc/egressd/policy.toml"
	// listedOnly is the policy of most tests.
	listedOnly = `allow = ["listed.test"]`
)

// system is a booted bed and its world, seen from inside.
type system struct {
	*lab.Lab
	t                *testing.T
	listed, unlisted lab.Site
}

// inBed runs the calling test again inside a new bed, and calls body there. The options are tests/beds/systemd's.
func inBed(t *testing.T, body func(*system), options ...string) {
	t.Helper()
	if inside() {
		body(newSystem(t))
		return
	}
	t.Parallel()
	packages := os.Getenv("EGRESSD_PACKAGES")
	if packages == "" {
		t.Fatal("these tests need packages to install: use make test-systemd")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	args := slices.Concat(options, []string{"--copy", packages, self, "-test.v", "-test.run", only})
	output, err := exec.Command("../beds/systemd", args...).CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("in the bed: %v\n%s", err, output)
	}
}

func inside() bool { return exists("/bed/start") }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func newSystem(t *testing.T) *system {
	s := &system{Lab: lab.Adopt(t), t: t}
	s.listed, s.unlisted = s.World.Site("listed.test"), s.World.Site("unlisted.test")
	s.sh("resolvectl llmnr eth0 no; resolvectl dns eth0 %s; resolvectl domain eth0 lab.test", lab.Resolver).OK()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.sh("journalctl --no-pager --no-hostname --output=cat --lines=20 --unit='egressd*'").Stdout)
		}
	})
	return s
}

// sh runs a script as root, outside every guard.
func (s *system) sh(format string, args ...any) lab.Result {
	s.t.Helper()
	return s.Outside.Shell(fmt.Sprintf(format, args...))
}

// inSlice runs a script as root in a service of the slice, which is a way in that egressd has no part in.
func (s *system) inSlice(slice, script string) lab.Result {
	s.t.Helper()
	return s.Outside.Run("systemd-run", "--quiet", "--wait", "--pipe", "--collect", "--slice="+slice,
		"sh", "-ec", strings.ReplaceAll(script, "$", "$$"))
}

// addMember makes the user dev, who is in the group egressd and has a user manager.
func (s *system) addMember() {
	s.t.Helper()
	s.sh("useradd --create-home --uid 1000 --groups egressd dev; loginctl enable-linger dev; systemctl start user@1000").OK()
}

// login runs a script in a login session.
func (s *system) login(user, script string) lab.Result {
	s.t.Helper()
	return s.Outside.Run("runuser", "--login", user, "--command", "set -e; "+script)
}

// asAgent runs a script as dev would start an agent.
func (s *system) asAgent(script string) lab.Result {
	s.t.Helper()
	return s.login("dev", "egressd run --cgroup agent.slice -- sh -ec "+quote(script))
}

// startAgent is asAgent in the background, for a script that goes on after a failure.
func (s *system) startAgent(script string) *lab.Process {
	s.t.Helper()
	return s.Outside.Start("runuser", "--login", "dev", "--command", "egressd run --cgroup agent.slice -- sh -c "+quote(script))
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// packageFile finds the "old" or "new" package in a format.
func (s *system) packageFile(age, format string) string {
	s.t.Helper()
	files, _ := filepath.Glob(filepath.Join("/bed/packages", age, "*."+format))
	if len(files) != 1 {
		s.t.Fatalf("want one %s %s, have %q", age, format, files)
	}
	return files[0]
}

func (s *system) install() {
	s.t.Helper()
	// Rebuilding the index of manuals would take longer than most tests.
	s.sh("dpkg --install --no-triggers %s", s.packageFile("new", "deb")).OK()
}

// setUp does all that the manual asks of a new user.
func (s *system) setUp(policy string) {
	s.t.Helper()
	s.install()
	s.enable(policy)
}

func (s *system) enable(policy string) {
	s.t.Helper()
	s.Write(policyFile, policy+"\n")
	s.sh("systemctl enable --now %s", service).OK()
}

// get is a command that fetches a site's front page.
func get(name string) string {
	return "curl --silent --show-error --fail --max-time 30 https://" + name + "/"
}

// getAt is get with no lookup.
func getAt(name string, addr netip.Addr) string {
	return fmt.Sprintf("%s --resolve %s:443:%s", get(name), name, addr)
}

// requireGuarded shows that run reaches the listed site and not the other.
func (s *system) requireGuarded(run func(script string) lab.Result) {
	s.t.Helper()
	run(get("listed.test")).OK().Says("hello from listed.test")
	s.requireRefused(run)
}

// requireRefused shows that neither a new name nor its address gets out through run, though both do from outside.
func (s *system) requireRefused(run func(script string) lab.Result) {
	s.t.Helper()
	const noSuchHost, cannotConnect = 6, 7
	site := s.World.Site(fmt.Sprintf("secret%d.test", len(s.World.Hits())))
	run(get(site.Name)).Exits(noSuchHost)
	run(getAt(site.Name, site.V4)).Exits(cannotConnect)
	if s.World.DNS.Asked(site.Name) || s.reached(site.V4) || s.reached(site.V6) {
		s.t.Fatalf("%s was asked for or reached from inside the guard", site.Name)
	}
	s.sh("%s", get(site.Name)).OK()
	if !s.World.DNS.Asked(site.Name) || !s.World.Saw(site.Name) {
		s.t.Fatalf("the control did not reach %s", site.Name)
	}
}

func (s *system) reached(addr netip.Addr) bool {
	return slices.ContainsFunc(s.World.Hits(), func(hit lab.Hit) bool { return hit.To.Addr().Unmap() == addr })
}

// slice returns a way to run scripts in the named slice.
func (s *system) slice(name string) func(string) lab.Result {
	return func(script string) lab.Result {
		s.t.Helper()
		return s.inSlice(name, script)
	}
}

func (s *system) awaitReady(cgroup string) {
	s.t.Helper()
	s.Eventually("the guard of "+cgroup, func() bool { return s.sh("egressd status --cgroup %s", cgroup).Status == 0 })
}

// awaitEvent waits for the history of agent.slice to hold an event with the fields that are set in pattern.
func (s *system) awaitEvent(pattern lab.Event) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("an event like %+v", pattern), func() bool {
		for line := range strings.Lines(s.sh("egressd tail --cgroup agent.slice --json --since 1h --no-follow").OK().Stdout) {
			var event lab.Event
			if json.Unmarshal([]byte(line), &event) == nil && event.Matches(pattern) {
				return true
			}
		}
		return false
	})
}

func (s *system) property(unit, name string) string {
	s.t.Helper()
	return strings.TrimSpace(s.sh("systemctl show --value --property=%s %s", name, unit).OK().Stdout)
}
