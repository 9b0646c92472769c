package suggest

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/lint"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// maxLeftOut is how many destinations without a rule are named.
const maxLeftOut = 20

// Write prints a whole policy in lock mode: current's settings and lasting rules, if it is not
// nil, and then a rule for each destination that they do not cover.
func (b *Builder) Write(w io.Writer, current *policy.Layer) error {
	layer := locked(current)
	base, err := policy.New(layer)
	if err != nil {
		return err
	}
	p, err := newPlan(base, b.needs)
	if err != nil {
		return err
	}
	doc := config.FromLayer(layer)
	doc.Header = []string{
		"Suggested by egressd. Rules with a count are new: the agent chose those hosts,",
		"so keep only the ones that you know.",
	}
	if len(p.listen)+len(p.layer.Rules[policy.AllowList])+len(p.layer.Rules[policy.ExemptList]) == 0 {
		doc.Header = []string{"Suggested by egressd. Nothing that was refused or audited needs a new rule."}
	}
	p.addTo(&doc)
	if b.missed > 0 {
		doc.Header = append(doc.Header, "The list may be short: it takes no account of "+printable.Plural(b.missed, "event")+" lost in a flood.")
	}
	return doc.Write(w)
}

func locked(current *policy.Layer) policy.Layer {
	var layer policy.Layer
	if current != nil {
		layer = *current
	}
	layer.Mode = &policy.Setting[policy.Mode]{Value: policy.ModeLock}
	layer.Managed, layer.ManagedOnly = false, nil
	for list, rules := range layer.Rules {
		layer.Rules[list] = slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return r.Until != 0 })
	}
	return layer
}

func (p *plan) addTo(doc *config.Document) {
	for _, list := range policy.Lists {
		rules := slices.Clone(p.layer.Rules[list])
		slices.SortFunc(rules, func(a, b policy.Rule) int { return cmp.Compare(a.String(), b.String()) })
		for _, rule := range rules {
			use := p.uses[list][rule.String()]
			if rule.Kind == policy.SocketRule {
				// Agents probe such sockets unasked, and an exemption would undo the whole guard.
				doc.Footer = append(doc.Footer, fmt.Sprintf("Left out: %s, %s: that service acts for the agent outside the guard", rule, use))
			} else {
				doc.Add(list, rule, use.String()+caution(rule))
			}
		}
	}
	for _, port := range slices.Sorted(maps.Keys(p.listen)) {
		doc.Listen = append(doc.Listen, config.Entry[policy.PortRange]{
			Value: policy.PortRange{First: port, Last: port}, Comment: p.listen[port].String() + "; opens the port to other machines",
		})
	}
	for _, n := range p.leftOut[:min(len(p.leftOut), maxLeftOut)] {
		doc.Footer = append(doc.Footer, fmt.Sprintf("Left out: %s %s, %s: %s", n.Proto, n.Destination(), &n.use, whyLeftOut(n)))
	}
	if more := len(p.leftOut) - maxLeftOut; more > 0 {
		doc.Footer = append(doc.Footer, fmt.Sprintf("Left out: %d more.", more))
	}
}

func whyLeftOut(n *need) string {
	if _, _, found := advice.Fix(n.Event); found {
		return "it looks like another name with a search suffix, and was never used"
	}
	return cmp.Or(advice.Note(n.Event), "no rule can allow it")
}

func caution(rule policy.Rule) string {
	if lint.TakesUploads(rule.Pattern.Base) {
		return "; takes uploads"
	}
	return ""
}
