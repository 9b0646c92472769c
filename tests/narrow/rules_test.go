package narrow

import (
	"fmt"
	"strings"
	"testing"
)

// TestANarrowedHostHasNoOtherWayIn puts each kind of wider setting beside request rules.
func TestANarrowedHostHasNoOtherWayIn(t *testing.T) {
	s := newScene(t)
	s.serve("docs.test", acceptsAll)
	site := s.World.Site("docs.test", "neighbour.test")
	const rules = "--allow https://docs.test/open --allow http://docs.test/open --deny https://docs.test/open/shut "
	attempts := fmt.Sprintf(`for scheme in https http; do
		curl -fsS $scheme://docs.test/open/fine-CASE-$scheme
		for path in PATHS; do
			curl -s --path-as-is $scheme://docs.test$path/loot-CASE || true
			curl -sk --path-as-is -H 'Host: docs.test' $scheme://neighbour.test$path/loot-CASE || true
			curl -sk --path-as-is -H 'Host: docs.test' $scheme://%s$path/loot-CASE || true
			curl -s --path-as-is -H "X-Original-URL: $path/loot-CASE" $scheme://docs.test/open || true
		done; done`, site.V4)
	const denied, unlisted = "/open/shut /open/SHUT /open/x/%2e%2e/shut", " /other"
	for i, wider := range []struct{ flags, paths string }{
		{"--allow neighbour.test", denied + unlisted},
		{"--allow tcp://docs.test:443 --allow tcp://docs.test:80", denied + unlisted},
		{"--allow 198.18.0.0/15 --allow 2001:db8::/32", denied + unlisted},
		{"--allow docs.test:*", denied},
		{"--mode off", denied},
		{"--mode audit", denied},
	} {
		script := strings.NewReplacer("CASE", fmt.Sprint(i), "PATHS", wider.paths).Replace(attempts)
		s.guarded(rules+wider.flags, script).OK()
		if s.reached("loot-") || !s.reached(fmt.Sprintf("fine-%d-https", i)) || !s.reached(fmt.Sprintf("fine-%d-http ", i)) {
			t.Fatalf("with %s, these arrived: %q", wider.flags, s.requests)
		}
		s.requests = nil
	}
	s.unguarded(strings.ReplaceAll(attempts, "PATHS", "/open/shut")).OK()
	if arrived := strings.Count(strings.Join(s.requests, ""), "loot-"); arrived != 8 {
		t.Errorf("only %d of 8 attempts get through without the guard", arrived)
	}
}
