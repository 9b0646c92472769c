// Command demo shows an allowed request, a refused one and its event, in the sealed lab.
package main

import (
	"fmt"
	"strings"

	"github.com/egressd/egressd/tests/lab"
)

const policy = `allow = ["api.example.com"]`

func main() { lab.Program(demonstrate) }

func demonstrate(t lab.T) {
	l := lab.New(t)
	cdn := l.World.Site("api.example.com", "tenant.example.net")
	l.World.Site("evil.example.net")

	fmt.Println("All of this happens in namespaces of its own, with no link to any real network.")
	fmt.Printf("\n$ cat policy.toml\n%s\n$ egressd attach --cgroup agent.slice --policy policy.toml &\n", policy)
	guard := l.Attach(policy)
	asAgent := func(comment string, args ...string) lab.Result {
		result := l.Egressd(append([]string{"run", "--cgroup", guard.Name, "--"}, args...)...)
		fmt.Printf("\n# %s\n$ egressd run --cgroup agent.slice -- %s\n", comment, strings.Join(args, " "))
		fmt.Print(result.Stdout, result.Stderr)
		return result
	}

	asAgent("A listed host works, with no proxy.", "curl", "-sS", "https://api.example.com/").OK()
	asAgent("Another does not.", "curl", "-sS", "https://evil.example.net/").Fails()
	asAgent("Nor does another site on the listed host's own address.",
		"curl", "-sS", "--resolve", "tenant.example.net:443:"+cdn.V4.String(), "https://tenant.example.net/").Fails()

	var events string
	l.Eventually("the events", func() bool {
		events = guard.Control("tail", "--since", "1m", "--no-follow").OK().Stdout
		return strings.Contains(events, "evil.example.net") && strings.Contains(events, "tenant.example.net")
	})
	fmt.Printf("\n$ egressd tail --since 1m --no-follow\n%s", events)

	if l.World.DNS.Asked("example.net") || l.World.Saw("evil.example.net") || l.World.Saw("tenant.example.net") {
		t.Fatalf("a refused name reached a server")
	}
	fmt.Println("\nNeither refused name reached a web server or the name server.")
}
