package suggest

import (
	"strings"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

const (
	// maxPaths is how many rules one method gets on one host. More paths than that are cut back to
	// the folders that hold them.
	maxPaths = 12
	maxDepth = 16
)

// wantsRequestRule is true as well for an unlisted host whose requests are read: its bare name
// would allow far more than was used.
func (p *plan) wantsRequestRule(n *need) bool {
	isUnlisted := n.Reason == policy.ReasonUnlisted || n.Reason == policy.ReasonPort
	return n.Reason == policy.ReasonMethod || n.Reason == policy.ReasonPath || isUnlisted && n.Method != "" && p.policy.Inspects(n.Target().Host, n.Port)
}

func withoutPath(e event.Event) policy.Target {
	return policy.Target{Proto: e.Proto, Host: e.Target().Host, Port: e.Port, Method: e.Method, Upgrade: e.Upgrade}
}

// pathDepths returns how many segments of the paths are kept for each method and host. What
// writes keeps at least one, so it never gets the whole host.
func pathDepths(needs []*need) map[policy.Target]int {
	paths := map[policy.Target][]string{}
	for _, n := range needs {
		paths[withoutPath(n.Event)] = append(paths[withoutPath(n.Event)], n.Path)
	}
	depths := map[policy.Target]int{}
	for origin, group := range paths {
		depth := maxDepth
		for (depth > 1 || depth > 0 && origin.Reads()) && hasTooMany(group, depth) {
			depth--
		}
		depths[origin] = depth
	}
	return depths
}

func hasTooMany(paths []string, depth int) bool {
	distinct := map[string]bool{}
	for _, path := range paths {
		if distinct[firstSegments(path, depth)] = true; len(distinct) > maxPaths {
			return true
		}
	}
	return false
}

func firstSegments(path string, n int) string {
	segments := strings.SplitN(path, "/", n+2)
	return strings.Join(segments[:min(len(segments), n+1)], "/")
}

// widened is the request whose rule covers e's.
func widened(e event.Event, depths map[policy.Target]int) event.Event {
	if _, isCertain := e.Target().RequestRule(); isCertain {
		e.Path = firstSegments(e.Path, depths[withoutPath(e)])
	}
	e.Reason = policy.ReasonPath
	return e
}
