//go:build imports

package imports

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/policy"
)

// request is one HTTP request, or with no Method, a connection that carries something else.
type request struct {
	Method, Scheme, Host, Addr, Path string
	Port                             uint16
	HasBody                          bool
}

func (r request) passes(p *policy.Policy) bool {
	target := policy.Target{
		Proto: map[string]policy.Proto{"https": policy.TLS, "http": policy.HTTP, "": policy.TCP}[r.Scheme],
		Addr:  netip.MustParseAddr(r.Addr), Port: r.Port, Method: r.Method, Path: r.Path, HasBody: r.HasBody,
	}
	if r.Host != r.Addr {
		target.Host = r.Host
	}
	// A connection that is inspected ends unless it carries HTTP.
	decision := p.Decide(target)
	return decision.Verdict.Passes() && (r.Method != "" || !decision.Check.Inspect)
}

// isOrdinary leaves out what the manual says a guard refuses: other ports of a bare name, a path
// in another letter case, and a read with a body.
func (r request) isOrdinary() bool {
	return (r.Port == 443 || r.Port == 80) && r.Path == strings.ToLower(r.Path) && !r.HasBody
}

func everyRequest() (requests []request) {
	for _, host := range [][2]string{
		{"a.test", "198.51.100.1"}, {"x.a.test", "198.51.100.1"}, {"x-1.a.test", "198.51.100.9"}, {"x.y-1.a.test", "198.51.100.1"},
		{"b.test", "198.51.100.9"}, {"192.0.2.5", "192.0.2.5"}, {"192.0.2.6", "192.0.2.6"},
	} {
		requests = append(requests, request{Host: host[0], Addr: host[1], Port: 22})
		for port, scheme := range []string{80: "http", 443: "https", 8443: "https"} {
			if scheme == "" {
				continue
			}
			for _, path := range strings.Fields("/ /api /api/ /api/v1 /api/v1/keys /api/a/b/keys /api.json /apis /API/v1 /api;x /%61pi/v1") {
				for _, method := range []string{"GET", "POST", "MKCALENDAR"} {
					requests = append(requests, request{method, scheme, host[0], host[1], path, uint16(port), false})
				}
			}
			requests = append(requests, request{"GET", scheme, host[0], host[1], "/api", uint16(port), true})
		}
	}
	return requests
}

func randomList(random *rand.Rand) map[string]any {
	pick := func(choices string) string {
		words := strings.Split(choices, " ")
		return words[random.IntN(len(words))]
	}
	several := func(most int, entry func() any) []any {
		entries := []any{}
		for range random.IntN(most + 1) {
			entries = append(entries, entry())
		}
		return entries
	}
	const hosts = "a.test *.a.test *.a.test x.a.test X-1.a.test b.test 192.0.2.5"
	port := func() string { return pick("     :443 :80 :8443 :22") }
	path := func() string {
		return pick("    / /api /api/ /api/** /api/v1 /api/* /api/*/keys /api/*/keys/** /ap* /**/keys")
	}
	network := map[string]any{
		"allowedDomains":          append(several(3, func() any { return pick(hosts) + port() }), pick(hosts)),
		"deniedDomains":           several(1, func() any { return pick(hosts) + port() }),
		"deniedResolvedAddresses": several(1, func() any { return pick("192.0.2.0/24 198.51.100.8/29 203.0.113.1") }),
		"tlsTerminate":            map[string]any{},
	}
	switch random.IntN(6) {
	case 0:
		delete(network, "tlsTerminate")
	case 1:
		network["tlsTerminate"] = map[string]any{"excludeDomains": several(2, func() any { return pick(hosts) })}
	}
	for range random.IntN(4) {
		list := pick("allowRead allowWrite allowRead allowWrite denyRead denyWrite denyWrite askRead askWrite")
		network[list] = several(2, func() any {
			if strings.HasPrefix(list, "allow") {
				return pick(hosts) + port() + path()
			}
			entry := pick(hosts+" "+hosts+" * *-1.a.test x*.a.test") + port() + path()
			if random.IntN(8) == 0 {
				return map[string]any{"path": entry, "unless": []string{"x.a.test/api/v1"}}
			}
			return entry
		})
	}
	return network
}

// An import never allows what sandbox-runtime refuses. If it exits 0, it also allows every ordinary
// request that sandbox-runtime does.
func TestImportAgreesWithSandboxRuntimesMatcher(t *testing.T) {
	random, requests := rand.New(rand.NewPCG(1, 2)), everyRequest()
	lists := make([]map[string]any, 400)
	for i := range lists {
		lists[i] = randomList(random)
	}
	var verdicts [][]bool
	askSandboxRuntime(t, "verdicts", map[string]any{"lists": lists, "requests": requests}, &verdicts)
	exact, passed := 0, 0
	for i, list := range lists {
		source := toJSON(t, map[string]any{"network": list})
		imported, said, status := egressd(t, "import", "srt", source)
		layer, _, err := config.Parse("imported.toml", []byte(imported), false)
		must(t, err)
		p, err := policy.New(layer)
		if must(t, err); status > 1 {
			t.Fatalf("%s was refused: %s", source, said)
		}
		exact += 1 - status
		for j, r := range requests {
			ours, theirs := r.passes(p), verdicts[i][j]
			if ours && !theirs || theirs && !ours && status == 0 && r.isOrdinary() {
				t.Errorf("%+v: egressd passes it: %v, sandbox-runtime: %v\n%s\n%s", r, ours, theirs, source, imported)
				break
			} else if ours {
				passed++
			}
		}
	}
	if t.Logf("%d lists, %d of them exact; %d requests each, %d passed in all", len(lists), exact, len(requests), passed); exact < 100 || passed < 10_000 {
		t.Error("too little was allowed for the comparison to mean much")
	}
}
