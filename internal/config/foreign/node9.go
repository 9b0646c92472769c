package foreign

import (
	"path/filepath"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// node9 is the config.json of the tool of that name.
type node9 struct{}

var (
	node9Dialect = dialect{tool: "node9", marks: map[string]policy.Scope{"*.": policy.Tree}}
	node9Modes   = map[string]policy.Mode{"off": policy.ModeOff, "review": policy.ModeWatch, "block": policy.ModeLock}
	node9Layout  = layout{
		"":              {"policy"},
		"policy":        {"egress"},
		"policy.egress": {"enabled", "mode", "allow", "deny", "allowPrivate", "ssrfStrict", "ssrfAllow"},
	}
)

func (node9) Name() string { return "node9" }

func (node9) listPlace() string { return "policy.egress.allow" }

func (node9) recognises(f *File) bool {
	return f.Root.Get("policy", "egress") != nil || f.folder() == ".node9" || filepath.Base(f.Path) == "node9.config.json"
}

func (n node9) read(files []*File, l *List) {
	for _, f := range files {
		node9Layout.review(f, f.Root, "", l)
		egress := f.Root.Get("policy", "egress")
		f.HasList = egress.Get("mode") != nil
		l.keep(l.hosts(f, egress.Get("allow"), node9Dialect, policy.AllowList))
		l.keep(l.hosts(f, egress.Get("deny"), node9Dialect, policy.DenyList))
		l.keep(l.hosts(f, egress.Get("ssrfAllow"), node9Dialect, policy.ExemptList))
	}
	n.readMode(files, l)
	n.readPrivate(files, l)
	l.advise("node9 also allows a built-in list of hosts, which is not in its file and is not carried over")
	l.advise(anyPresetAdvice)
}

func (node9) get(files []*File, key string, kind document.Kind, l *List) setting {
	if s := lookup(files, "policy", "egress", key); l.expect(s.file, s.Node, kind) {
		return s
	}
	return setting{}
}

func (n node9) readMode(files []*File, l *List) {
	enabled, word := n.get(files, "enabled", document.Bool, l), n.get(files, "mode", document.String, l)
	mode, known := node9Modes[strings.ToLower(strings.TrimSpace(word.Word()))]
	source := placeOf(files, word)
	switch {
	case word.Node != nil && !known:
		l.fail(source, "unknown mode %.40q: use off, review or block", word.Text)
		return
	case enabled.IsFalse():
		mode, source = policy.ModeOff, placeOf(files, enabled)
	case enabled.Node == nil:
		l.warn(source, "node9's egress policy is off until it is enabled; set policy.egress.enabled to true")
	}
	if mode == policy.ModeOff {
		l.remark(source, Note, Surprise, `node9 refuses no unlisted host, so the mode is "off"; set it to "lock" to enforce the list`)
	}
	if known || enabled.IsFalse() {
		l.Layer.Mode = &policy.Setting[policy.Mode]{Value: mode, Source: source}
	}
}

// readPrivate opens the private tier only where the file asks for that, and nothing in it objects.
func (n node9) readPrivate(files []*File, l *List) {
	open, strict := n.get(files, "allowPrivate", document.Bool, l), n.get(files, "ssrfStrict", document.Bool, l)
	source := placeOf(files, open, strict)
	switch {
	case strict.IsTrue() || open.IsFalse():
		l.Layer.Strict = &policy.Setting[bool]{Value: true, Source: source}
	case open.IsTrue() || strict.IsFalse():
		l.Layer.Strict = &policy.Setting[bool]{Value: false, Source: source}
		l.remark(source, Note, Surprise, "node9 allows private addresses, so strict is false, which also opens local services such as Docker's socket; exempt what you need instead")
	default:
		l.advise("node9 allows private addresses by default, and egressd does not: list those that you need in exempt")
	}
}
