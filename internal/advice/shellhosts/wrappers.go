package shellhosts

import "strings"

// wrapper is a program that runs the rest of its arguments as a command.
type wrapper struct {
	grammar
	operands int // of its own, before the command
}

var wrappers = map[string]wrapper{
	"sudo":    {grammar: grammar{"CDghpRrTtUu", " chdir chroot close-from command-timeout group host other-user prompt role type user "}},
	"doas":    {grammar: grammar{short: "Cu"}},
	"env":     {grammar: grammar{"aCSu", " argv0 chdir split-string unset "}},
	"timeout": {grammar: grammar{"ks", " kill-after signal "}, operands: 1},
	"nice":    {grammar: grammar{"n", " adjustment "}},
	"stdbuf":  {grammar: grammar{"eio", " error input output "}},
	"time":    {grammar: grammar{"fo", " format output "}},
	"exec":    {grammar: grammar{short: "a"}},
	"xargs":   {grammar: grammar{"adEILnPs", " arg-file delimiter max-args max-chars max-procs "}},
	"busybox": {}, "command": {}, "nohup": {}, "setsid": {},
}

// unwrap returns the command that a wrapper runs.
func (f *finder) unwrap(name string, w wrapper, args []word) []word {
	options, rest := w.leading(args)
	rest = rest[min(w.operands, len(rest)):]
	for len(rest) > 0 && (rest[0].text == "-" || strings.Contains(rest[0].text, "=")) {
		f.assignment(rest[0])
		rest = rest[1:]
	}
	if line, found := first(options, "S", "split-string"); found && name == "env" {
		f.evaluate(append([]word{line}, rest...)...)
		return nil
	}
	if name == "xargs" {
		return append(rest, word{text: expansion, source: "the input of xargs"})
	}
	return rest
}

func (f *finder) shell(args []word, input word) {
	options, rest := grammar{"oO", " init-file rcfile "}.leading(args)
	if has(options, "c") && len(rest) > 0 {
		f.evaluate(rest[0])
	} else if input.text != "" && (len(rest) == 0 || has(options, "s")) {
		f.evaluate(input)
	}
}

// evaluate reads words, joined by spaces, as a script.
func (f *finder) evaluate(words ...word) {
	texts := make([]string, len(words))
	for i, w := range words {
		texts[i], f.claimed[w.node] = w.text, true
	}
	f.script(strings.Join(texts, " "))
}

// assignment reads NAME=VALUE.
func (f *finder) assignment(w word) {
	if name, value, found := strings.Cut(w.text, "="); found {
		f.setting(strings.TrimSpace(name), w.with(strings.TrimSpace(value)))
	}
}

// setting knows the variables, and the keys of wget and git, that name a proxy.
func (f *finder) setting(name string, value word) {
	switch strings.ToLower(name) {
	case "http_proxy", "https_proxy", "all_proxy", "ftp_proxy", "http.proxy":
		f.proxy(value)
	}
}
