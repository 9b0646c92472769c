package firstpolicy

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// askCargo reads cargo's settings itself, because `cargo config get` needs a nightly build.
func askCargo(q question) answer {
	if _, err := q.user.lookPath("cargo"); err != nil {
		return answer{err: err}
	}
	home := cmp.Or(q.user.getenv("CARGO_HOME"), q.user.inHome(".cargo"))
	for _, name := range []string{"config", "config.toml"} { // cargo's own order
		path := filepath.Join(home, name)
		if _, err := os.Stat(path); err != nil {
			continue
		}
		text, err := q.user.readFile(q.ctx, path)
		a, parsed := readCargo(text)
		if err != nil || !parsed {
			return answer{err: fmt.Errorf("cargo's settings in %s cannot be read as the user %s", path, q.user.Name)}
		}
		return a
	}
	return answer{preset: "cargo"}
}

func readCargo(text string) (a answer, parsed bool) {
	const origin = "cargo's settings"
	var settings struct {
		Source map[string]struct {
			Registry    string
			ReplaceWith string `toml:"replace-with"`
		}
		Registries map[string]struct{ Index string }
	}
	if toml.Unmarshal([]byte(strings.TrimPrefix(text, "\uFEFF")), &settings) != nil {
		return a, false
	}
	name := "crates-io"
	for range settings.Source { // bounds a chain that loops
		name = cmp.Or(settings.Source[name].ReplaceWith, name)
	}
	if name == "crates-io" {
		a.preset = "cargo"
	} else {
		a.add(origin, "", settings.Source[name].Registry)
	}
	for _, registry := range slices.Sorted(maps.Keys(settings.Registries)) {
		a.add(origin, "", settings.Registries[registry].Index)
	}
	return a, true
}
