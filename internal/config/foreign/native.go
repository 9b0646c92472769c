package foreign

import (
	"slices"
	"strconv"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// Native is egressd's own policy file. Whatever in it cannot be kept is Fatal.
var Native Format = native{}

type native struct{}

var nativeKeys = []string{
	"mode", "presets", "allow", "deny", "strict", "exempt", "listen", "proxy", "managed_only",
	"inspect", "repos", "opaque", "quiet", "secrets",
}

// NativeKeys returns the top-level keys of a policy file.
func NativeKeys() []string { return slices.Clone(nativeKeys) }

func (native) Name() string { return "egressd" }

func (native) listPlace() string { return "allow = [...], and agents in presets = [...]" }

func (native) recognises(f *File) bool { return f.syntax == tomlSyntax }

func (n native) read(files []*File, into *List) {
	lock := lookup(inScope(files, Managed), "managed_only")
	for _, f := range slices.Backward(files) {
		for _, member := range f.Root.Members() {
			f.HasList = true
			n.readKey(f, member, into)
		}
		if lock.IsTrue() && f.Scope != Managed {
			locked, _ := policy.New(into.Layer, policy.Layer{Managed: true, ManagedOnly: &policy.Setting[bool]{Value: true}}) // its faults are remarks already
			into.Layer = policy.Layer{Rules: locked.Rules, Secrets: locked.Secrets}
			if locked.Inspect.Value {
				into.Layer.Inspect = locked.Inspect
			}
			into.remark(f.at(nil), Note, Surprise, "only this file's deny rules and secrets apply: managed_only is set at %s", placeOf(files, lock))
		} else if f.Scope == Managed && !lock.IsTrue() {
			into.warn(f.at(lock.Node), "this managed file does not lock the list, so other files and flags can add to it; set managed_only = true")
		}
	}
}

func (n native) readKey(f *File, node *document.Node, l *List) {
	switch node.Key {
	case "allow", "deny", "exempt":
		n.readRules(f, node, l)
	case "presets":
		for _, entry := range l.entries(f, node) {
			l.AddPreset(entry.Text, entry.Source)
		}
	case "mode":
		if l.expect(f, node, document.String) {
			l.SetMode(node.Text, f.at(node))
		}
	case "strict":
		l.Layer.Strict = l.boolean(f, node)
	case "managed_only":
		if l.Layer.ManagedOnly = l.boolean(f, node); f.Scope != Managed {
			l.fail(f.at(node), "managed_only counts only in /etc/egressd/managed.toml; move it there")
		}
	case "listen":
		n.readListen(f, node, l)
	case "proxy":
		n.readProxy(f, node, l)
	case "inspect":
		l.Layer.Inspect = l.boolean(f, node)
	case "repos":
		l.AddRepos(l.entries(f, node))
	case "opaque":
		l.Layer.Opaque = append(l.Layer.Opaque, l.parseEach(l.entries(f, node), policy.ParseOpaque)...)
	case "quiet":
		l.Layer.Quiet = append(l.Layer.Quiet, l.parseEach(l.entries(f, node), policy.ParseRule)...)
	case "secrets":
		l.expect(f, node, document.Table)
		for _, table := range node.Members() {
			n.readSecret(f, table, l)
		}
	default:
		l.unknownKey(f, node, nativeKeys)
	}
}

// readRules goes from the items to the rules with no list of entries between, as it may be long.
func (native) readRules(f *File, node *document.Node, l *List) {
	items := l.items(f, node)
	if slices.ContainsFunc(items, func(item *document.Node) bool { return !item.Is(document.String) }) {
		items = slices.DeleteFunc(slices.Clone(items), func(item *document.Node) bool { return !l.expect(f, item, document.String) })
	}
	l.addRules(policy.Lists[slices.Index(policy.ListWords, node.Key)], len(items), func(i int) Entry { return Entry{items[i].Text, f.at(items[i])} })
}

func (l *List) unknownKey(f *File, node *document.Node, known []string) {
	if meant := closest(node.Key, known); meant != "" {
		l.fail(f.at(node), "unknown key %.80q: did you mean %s?", node.Key, meant)
	} else {
		l.fail(f.at(node), "unknown key %.80q: the keys are %s", node.Key, strings.Join(known, ", "))
	}
}

func (native) readProxy(f *File, node *document.Node, l *List) {
	if !l.expect(f, node, document.String) {
		return
	}
	proxy, err := policy.ParseProxy(node.Text)
	if proxy.Source = f.at(node); !l.reject(proxy.Source, err) {
		l.Layer.Proxy = &proxy
	}
}

func (native) readListen(f *File, node *document.Node, l *List) {
	for _, item := range l.items(f, node) {
		text := strings.TrimSpace(item.Text)
		if number, err := strconv.ParseInt(text, 0, 64); err == nil && item.Is(document.Number) {
			text = strconv.FormatInt(number, 10) // TOML also spells it 8_000 or 0x1f40
		}
		rule, err := policy.ParseRule("localhost:" + text)
		if err != nil || !rule.HasPorts() {
			l.fail(f.at(item), `listen: %.80q is not a port from 1 to 65535, or a range such as "8000-8100"`, text)
			continue
		}
		l.Layer.Listen = append(l.Layer.Listen, policy.Setting[policy.PortRange]{Value: rule.Ports, Source: f.at(item)})
	}
}

func (l *List) boolean(f *File, node *document.Node) *policy.Setting[bool] {
	if !l.expect(f, node, document.Bool) {
		return nil
	}
	return &policy.Setting[bool]{Value: node.IsTrue(), Source: f.at(node)}
}

// reject records err, if there is one, as Fatal, and reports whether there was.
func (l *List) reject(source policy.Source, err error) bool {
	if err != nil {
		l.fail(source, "%v", err)
	}
	return err != nil
}

// AddRules adds rules in egressd's own syntax, and records each that cannot stand as Fatal.
func (l *List) AddRules(list policy.List, entries []Entry) {
	l.addRules(list, len(entries), func(i int) Entry { return entries[i] })
}

func (l *List) addRules(list policy.List, count int, entryAt func(int) Entry) {
	rules, faults := make([]policy.Rule, count), make([]error, count)
	InParts(count, func(start, end int) {
		for i := start; i < end; i++ {
			entry := entryAt(i)
			rules[i], faults[i] = policy.ParseFor(list, entry.Text, entry.Source)
		}
	})
	kept := rules
	if slices.ContainsFunc(faults, func(err error) bool { return err != nil }) {
		kept = nil
		for i, err := range faults {
			if !l.reject(entryAt(i).Source, err) {
				kept = append(kept, rules[i])
			}
		}
	}
	section := Section{list, kept}
	l.keep(section)
	l.Sections = append(l.Sections, section)
}

// AddPreset adds a preset by its name, or records that there is none.
func (l *List) AddPreset(name string, source policy.Source) {
	if preset, err := policy.FindPreset(name); !l.reject(source, err) {
		l.Layer.Presets = append(l.Layer.Presets, policy.Setting[string]{Value: preset.Name, Source: source})
	}
}

// SetMode sets the mode by its name, or records that there is none.
func (l *List) SetMode(name string, source policy.Source) {
	if mode, err := policy.ParseMode(name); !l.reject(source, err) {
		l.Layer.Mode = &policy.Setting[policy.Mode]{Value: mode, Source: source}
	}
}
