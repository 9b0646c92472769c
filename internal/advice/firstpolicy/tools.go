package firstpolicy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const (
	registryUploads = "takes uploads"
	proxyUploads    = "takes uploads, as any module path is passed on"
)

// answer is what one tool said.
type answer struct {
	program string
	preset  string // covers the tool's default hosts, if it still uses them
	sources []source
	err     error
}

// tool is a command that prints settings, and the way to read them.
type tool struct {
	command string
	read    func(q question, output string) answer
	// otherwise is asked if this one is not installed, fails, or has nothing to say.
	otherwise *tool
}

// question is the asking of one tool.
type question struct {
	ctx     context.Context
	user    User
	command string
}

var tools = []tool{
	// npm will not "get" a registry whose URL holds a password, but lists it with the password masked.
	{"npm config get registry", readRegistry, &tool{"npm config list", readListedRegistry, nil}},
	{"npm config list", readScopes, nil},
	{"yarn config get registry", readRegistry, &tool{"yarn config get npmRegistryServer", readRegistry, nil}},
	{"pnpm config get registry", readRegistry, nil},
	{"go env GOPROXY GOSUMDB", readGo, nil},
	{"pip config list", readPip, &tool{"pip3 config list", readPip, nil}},
	{command: "cargo"}, // see askCargo
	{"conda info --json", readConda, &tool{"mamba info --json", readConda, &tool{"micromamba info --json", readConda, nil}}},
	// Without the flag, apt lists only what `apt-get update` has fetched.
	{"apt-get indextargets --no-release-info", readApt, nil},
}

func (t tool) ask(ctx context.Context, user User) (a answer) {
	q := question{ctx, user, t.command}
	if t.read == nil {
		a = askCargo(q)
	} else if output, err := user.run(ctx, t.command); err != nil {
		a.err = err
	} else {
		a = t.read(q, output)
	}
	a.program, _, _ = strings.Cut(t.command, " ")
	if t.otherwise != nil && a.preset == "" && len(a.sources) == 0 {
		if other := t.otherwise.ask(ctx, user); other.err == nil || errors.Is(a.err, errNotInstalled) {
			return other
		}
	}
	return a
}

// add takes the URLs among words. Tools mix them with paths, warnings and "undefined".
func (a *answer) add(origin, uploads string, words ...string) {
	for _, word := range words {
		if strings.Contains(word, "://") {
			a.sources = append(a.sources, source{word, origin, uploads})
		}
	}
}

func (q question) unreadable() answer {
	return answer{err: fmt.Errorf("`%s` printed something unexpected", q.command)}
}

// readRegistry takes only a line that is one word, since notices hold URLs too.
func readRegistry(q question, output string) (a answer) {
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) == 1 {
			a.add(q.command, registryUploads, words[0])
		}
	}
	return a
}

func readListedRegistry(q question, output string) answer {
	a := readListed(q.command, output, func(key string) bool { return key == "registry" })
	if len(a.sources) == 0 {
		return q.unreadable()
	}
	return a
}

func readScopes(_ question, output string) answer {
	return readListed("npm's scoped registries", output, func(key string) bool {
		return strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry")
	})
}

// readListed reads npm's lines of key = "value". Those that are overridden start with ";".
func readListed(origin, output string, wanted func(key string) bool) (a answer) {
	for line := range strings.Lines(output) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), " = "); wanted(key) {
			a.add(origin, registryUploads, strings.Trim(value, `"`))
		}
	}
	return a
}

// readGo follows `go help environment`: GOPROXY is a list, GOSUMDB is "name[+key] [url]", and
// either may leave out https://.
func readGo(_ question, output string) (a answer) {
	proxies, sumDB, _ := strings.Cut(output, "\n")
	for _, proxy := range strings.FieldsFunc(proxies, func(r rune) bool { return r == ',' || r == '|' }) {
		if proxy = strings.TrimSpace(proxy); proxy == "direct" || proxy == "off" {
			break // Go tries nothing after these
		}
		a.sources = append(a.sources, source{proxy, "go env GOPROXY", proxyUploads})
	}
	if words := strings.Fields(sumDB); len(words) > 0 && words[0] != "off" {
		words[0], _, _ = strings.Cut(words[0], "+")
		a.sources = append(a.sources, source{url: words[len(words)-1], origin: "go env GOSUMDB"})
	}
	return a
}

// readPip reads lines such as global.index-url='URL', whose values are Python strings.
func readPip(q question, output string) answer {
	a := answer{preset: "pypi"}
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		urls := strings.Fields(strings.ReplaceAll(strings.Trim(value, `'"`), `\n`, " "))
		switch key[strings.LastIndexByte(key, '.')+1:] {
		case "index-url":
			// PyPI keeps its files on a second host, which only the preset has.
			if _, host, _ := splitURL(strings.Join(urls, ""), "https"); host != "pypi.org" {
				a.preset = ""
				a.add(q.command, "", urls...)
			}
		case "extra-index-url", "find-links":
			a.add(q.command, "", urls...)
		}
	}
	if slices.ContainsFunc(a.sources, func(s source) bool { return strings.Contains(s.url, "://pypi.org/") }) {
		a.preset = "pypi"
	}
	return a
}

func readConda(q question, output string) (a answer) {
	var info struct{ Channels []string }
	if json.Unmarshal([]byte(output), &info) != nil {
		return q.unreadable()
	}
	a.add(q.command, "", info.Channels...)
	return a
}

func readApt(q question, output string) (a answer) {
	const origin = "apt-get indextargets"
	seen := map[string]bool{}
	for line := range strings.Lines(output) {
		uri, found := strings.CutPrefix(strings.TrimSpace(line), "Repo-URI: ")
		if !found || seen[uri] {
			continue
		}
		seen[uri] = true
		path, isList := strings.CutPrefix(uri, "mirror+file:")
		if !isList {
			a.add(origin, "", strings.Replace(uri, "mirror://", "http://", 1))
			continue
		}
		mirrors, err := q.user.readFile(q.ctx, filepath.Clean(path))
		if err != nil {
			a.err = fmt.Errorf("apt's list of mirrors, %s, cannot be read", path)
		}
		for mirror := range strings.Lines(mirrors) {
			if words := strings.Fields(mirror); len(words) > 0 && !strings.HasPrefix(words[0], "#") {
				a.add(origin, "", words[0])
			}
		}
	}
	return a
}
