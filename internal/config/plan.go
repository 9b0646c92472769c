package config

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// plan works out the net effect of any number of changes, so that the text is rewritten at most
// twice: once for what goes, and once for what comes.
type plan struct {
	draft    *draft
	arrays   []*plannedArray
	settings []plannedSetting
	wanted   map[string]bool // the folded spelling of each rule that a change names
	removed  map[*document.Node]bool
	comments []string
	hasLine  map[string]bool // the file's comment lines, once a change has asked
}

type plannedSetting struct{ key, value string }

// plannedArray knows an array's values by their folded spelling.
type plannedArray struct {
	key         string
	present     map[string][]*document.Node
	added       []element      // one that was forgotten again has no Value
	addedAt     map[string]int // index into added
	hasRemovals bool
	// isSound says that this is a list of rules, each of which loads.
	isSound bool
}

func newPlan(d *draft, changes []Change) *plan {
	p := &plan{draft: d, wanted: map[string]bool{}, removed: map[*document.Node]bool{}}
	for _, c := range changes {
		for _, rule := range []*policy.Rule{c.Add, c.Forget} {
			if rule != nil {
				p.wanted[rule.String()] = true
			}
		}
	}
	if strings.Count(d.text, ",")+strings.Count(d.text, "[")+len(changes) < policy.MaxRules { // or else they must all be counted
		for _, list := range policy.ListWords {
			if p.array(list).isSound {
				d.sound = append(d.sound, list)
			}
		}
	}
	return p
}

// take adds a change to the plan, and reports whether it changes anything.
func (p *plan) take(c Change) bool {
	var did []bool
	if c.Forget != nil {
		for _, list := range policy.Lists {
			did = append(did, p.forget(p.array(list.String()), c.Forget.String()))
		}
	}
	if c.Mode != nil {
		did = append(did, p.set("mode", Quote(c.Mode.String())))
	}
	if c.Strict != nil {
		did = append(did, p.set("strict", strconv.FormatBool(*c.Strict)))
	}
	if c.Inspect != nil {
		did = append(did, p.set("inspect", strconv.FormatBool(*c.Inspect)))
	}
	if c.Add != nil {
		did = append(did, p.array(c.To.String()).add(c.Add.String(), element{quoteRule(*c.Add), c.Comment}))
	}
	if c.Preset != "" {
		did = append(did, p.array("presets").add(foldWord(c.Preset), element{Quote(c.Preset), c.Comment}))
	}
	if c.Listen != nil {
		did = append(did, p.array("listen").add(c.Listen.String(), element{quotePorts(*c.Listen), c.Comment}))
	}
	if c.Repo != "" {
		did = append(did, p.array("repos").add(string(c.Repo), element{quoteRepo(c.Repo), c.Comment}))
	}
	if c.Comment != "" && did == nil {
		did = append(did, p.comment(commentLine(c.Comment)))
	}
	return slices.Contains(did, true)
}

// fold returns the one spelling of a rule, or "" if text is none.
func fold(text string) string {
	rule, err := policy.ParseRule(text)
	if err != nil {
		return ""
	}
	return rule.String()
}

func foldWord(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func (p *plan) array(key string) *plannedArray {
	if i := slices.IndexFunc(p.arrays, func(a *plannedArray) bool { return a.key == key }); i >= 0 {
		return p.arrays[i]
	}
	list := slices.Index(policy.ListWords, key)
	node := p.draft.root().Get(key)
	a := &plannedArray{key: key, present: map[string][]*document.Node{}, addedAt: map[string]int{}}
	if node != nil && !node.Is(document.Array) {
		p.draft.err = errMisshapen
	}
	for _, item := range node.Items() {
		if !item.Is(document.String) && !item.Is(document.Number) {
			p.draft.err = errMisshapen
		} else if list < 0 {
			a.present[foldWord(item.Text)] = []*document.Node{item}
		}
	}
	if list >= 0 {
		a.readRules(policy.Lists[list], node.Items(), p.wanted)
	}
	p.arrays = append(p.arrays, a)
	return a
}

// readRules notes where the wanted rules stand, and whether all of the items load.
func (a *plannedArray) readRules(list policy.List, items []*document.Node, wanted map[string]bool) {
	var mu sync.Mutex
	var hasFault atomic.Bool
	foreign.InParts(len(items), func(start, end int) {
		var folded []byte
		for _, item := range items[start:end] {
			rule, err := policy.ParseRule(item.Text)
			if err != nil || !item.Is(document.String) || rule.Validate(list) != nil {
				hasFault.Store(true)
			}
			if folded = rule.AppendTo(folded[:0]); err == nil && wanted[string(folded)] {
				mu.Lock()
				a.present[string(folded)] = append(a.present[string(folded)], item)
				mu.Unlock()
			}
		}
	})
	a.isSound = !hasFault.Load()
}

func (a *plannedArray) add(folded string, e element) bool {
	if _, isAdded := a.addedAt[folded]; isAdded || a.present[folded] != nil {
		return false
	}
	a.addedAt[folded], a.added = len(a.added), append(a.added, e)
	return true
}

func (p *plan) forget(a *plannedArray, folded string) bool {
	if i, isAdded := a.addedAt[folded]; isAdded {
		a.added[i] = element{}
		delete(a.addedAt, folded)
		return true
	}
	items := a.present[folded]
	for _, item := range items {
		p.removed[item], a.hasRemovals = true, true
	}
	delete(a.present, folded)
	return items != nil
}

func (p *plan) set(key, value string) bool {
	if i := slices.IndexFunc(p.settings, func(s plannedSetting) bool { return s.key == key }); i >= 0 {
		old := p.settings[i].value
		p.settings[i].value = value
		return old != value
	}
	switch node := p.draft.root().Get(key); {
	case node.Is(document.Array) || node.Is(document.Table):
		p.draft.err = errMisshapen
	case node.Is(document.String) && strings.EqualFold(Quote(node.Text), value), node.Is(document.Bool) && node.Text == value:
		return false
	}
	p.settings = append(p.settings, plannedSetting{key, value})
	return true
}

func (p *plan) comment(line string) bool {
	if p.hasLine == nil {
		p.hasLine = map[string]bool{}
		for present := range strings.Lines(p.draft.text) {
			p.hasLine[strings.TrimSpace(present)] = true
		}
	}
	if p.hasLine[line] {
		return false
	}
	p.hasLine[line], p.comments = true, append(p.comments, line)
	return true
}

func (p *plan) carryOut() {
	d := p.draft
	if d.err != nil {
		return
	}
	d.abridge(nil) // in case nothing changes
	var splices []splice
	for _, a := range p.arrays {
		if a.hasRemovals {
			splices = append(splices, d.removals(d.root().Get(a.key), p.removed)...)
		}
	}
	d.apply(splices...)
	d.apply(p.additions()...)
	if len(p.comments) > 0 {
		d.apply(d.lines(len(d.text), p.comments))
	}
}

func (p *plan) additions() (splices []splice) {
	d := p.draft
	var newLines []string
	for _, s := range p.settings {
		if node := d.root().Get(s.key); node != nil {
			splices = append(splices, splice{node.Start, node.End, s.value})
		} else {
			newLines = append(newLines, s.key+" = "+s.value)
		}
	}
	for _, a := range p.arrays {
		added := slices.DeleteFunc(a.added, func(e element) bool { return e.Value == "" })
		if len(added) == 0 {
			continue
		}
		if node := d.root().Get(a.key); node != nil {
			splices = append(splices, d.insertion(node, added)...)
		} else {
			newLines = slices.Concat(newLines, []string{a.key + " = ["}, elementLines("  ", added), []string{"]"})
		}
	}
	if len(newLines) > 0 && d.root() != nil {
		splices = append(splices, d.lines(d.root().End, newLines))
	}
	return splices
}
