//go:build imports

package imports

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// expectKnown puts each key into the template, and fails if check calls it unknown. A made-up key is the control.
func expectKnown(t *testing.T, format, template string, keys []string) {
	t.Helper()
	if len(keys) < 3 {
		t.Fatalf("found only the keys %q for %s: the package has changed its layout", keys, template)
	}
	for _, key := range append(keys, "madeUpKey") {
		findings, _, _ := egressd(t, "check", format, fmt.Sprintf(template, key))
		isUnknown := regexp.MustCompile(`"` + key + `" (is no key|does nothing here)`).MatchString(findings)
		if isUnknown != (key == "madeUpKey") {
			t.Errorf("%s in %s: check says %q", key, template, findings)
		}
	}
}

func TestSandboxRuntimesNetworkKeysAreKnown(t *testing.T) {
	var keys []string
	askSandboxRuntime(t, "keys", nil, &keys)
	expectKnown(t, "srt", `{"network": {%q: []}}`, keys)
}

// members returns the body of a TypeScript member, and the names declared directly in it.
func members(declarations, name string) (body string, names []string) {
	opening := regexp.MustCompile(`(?m)^( +)` + name + `\?: .*\{$`).FindStringSubmatchIndex(declarations)
	if opening == nil {
		return "", nil
	}
	indent := declarations[opening[2]:opening[3]]
	body, _, _ = strings.Cut(declarations[opening[1]:], "\n"+indent+"}")
	for _, member := range regexp.MustCompile(`(?m)^`+indent+`    (\w+)\??:`).FindAllStringSubmatch(body, -1) {
		names = append(names, member[1])
	}
	return body, names
}

func TestClaudeCodesNetworkKeysAreKnown(t *testing.T) {
	declarations, err := os.ReadFile(inPackages("@anthropic-ai/claude-agent-sdk/sdk.d.ts"))
	must(t, err)
	sandbox, _ := members(strings.ReplaceAll(string(declarations), "\r", ""), "sandbox")
	network, keys := members(sandbox, "network")
	expectKnown(t, "claude", `{"sandbox": {"network": {%q: []}}}`, keys)
	for _, list := range []string{"allow", "ask", "deny"} {
		_, keys := members(network, list)
		expectKnown(t, "claude", `{"sandbox": {"network": {"`+list+`": [{%q: "a.test"}]}}}`, keys)
	}
}

// Codex publishes no schema of its files. Its program holds the keys of two tables as lists of
// words, and only the number of those in experimental_network.
func TestCodexsNetworkKeysAreKnown(t *testing.T) {
	programs, _ := filepath.Glob(inPackages("codex/vendor/*/bin/codex"))
	if len(programs) != 1 {
		t.Fatalf("found the programs %q", programs)
	}
	program, err := os.ReadFile(programs[0])
	must(t, err)
	var keys []string
	for _, rest := range bytes.Split(program, []byte("allow_local_binding allow_upstream_proxy "))[1:] {
		// The next string follows the last word, unix_sockets, with no space.
		words := strings.Fields(string(rest[:1000]))
		keys = append(keys, words[:max(0, slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "unix_sockets") }))]...)
	}
	keys = slices.Compact(slices.Sorted(slices.Values(append(keys, "allow_local_binding", "allow_upstream_proxy", "unix_sockets"))))
	if len(keys) < 16 {
		t.Errorf("found only %q", keys)
	}
	for _, table := range []string{"features.network_proxy", "permissions.p.network"} {
		expectKnown(t, "codex", "["+table+"]\n%s = []", keys)
	}
	for _, size := range []string{"NetworkToml with 14", "NetworkProxyConfigToml with 15", "RawNetworkRequirementsToml with 16"} {
		if !bytes.Contains(program, []byte("struct "+size+" elements")) {
			t.Errorf("Codex no longer has a %s keys: find what has changed, and teach it to foreign/codex.go", size)
		}
	}
}
