package tests

import (
	"fmt"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestResolversWithASearchList(t *testing.T) {
	compiled := func(compiler, source string, flags ...string) func(*testing.T, *lab.Lab) string {
		return func(t *testing.T, l *lab.Lab) string {
			program := lab.Dir + "/resolve"
			l.Outside.Run(append([]string{compiler, "-o", program, clientSource(t, source)}, flags...)...).OK()
			return program
		}
	}
	for name, resolver := range map[string]struct {
		build  func(*testing.T, *lab.Lab) string
		scheme string // For a program that takes a URL.
	}{
		"glibc":  {build: compiled("gcc", "getaddrinfo.c")},
		"musl":   {build: compiled("musl-gcc", "getaddrinfo.c", "-static")},
		"c-ares": {build: compiled("gcc", "cares.c", "-lcares")},
		"go":     {build: func(_ *testing.T, l *lab.Lab) string { return l.Build("tests/goclient") }, scheme: "https://"},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			l.World.Site("api.listed.test", "www.wild.test", "wiki.corp.test", "secret.test")
			l.Write("/etc/resolv.conf", fmt.Sprintf("nameserver %v\nnameserver %v\nsearch svc.test corp.test\noptions ndots:5\n", lab.Resolver, lab.Private6))
			program := resolver.build(t, l)
			guard := l.Attach(allow("api.listed.test", "*.wild.test", "wiki.corp.test"))
			events := guard.Tail()

			guard.Run(program, resolver.scheme+"api.listed.test").OK()
			guard.Run(program, resolver.scheme+"www.wild.test").OK()
			events.None(lab.Event{Verdict: "deny"})
			wantUnasked(t, l, "test.svc.test")
			wantUnasked(t, l, "test.corp.test")
			if resolver.scheme == "" {
				guard.Run(program, "wiki").OK()
			}

			guard.Run(program, resolver.scheme+"secret.test").Fails()
			events.Await(lab.Event{Reason: "unlisted", Proto: "dns", Host: "secret.test"})
			wantUnasked(t, l, "secret")
			l.Outside.Run(program, resolver.scheme+"secret.test").OK()
		})
	}
}
