package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// cilium is one or more CiliumNetworkPolicy or CiliumClusterwideNetworkPolicy resources.
type cilium struct{}

var (
	// ciliumDialect reads a target without its ports. A first "*." is read as "**.", and then held to one label.
	ciliumDialect = dialect{
		tool: "Cilium", marks: map[string]policy.Scope{"**.": policy.Subdomains}, stars: starWithinLabel, ranges: true,
	}
	ciliumKinds = []string{"CiliumNetworkPolicy", "CiliumClusterwideNetworkPolicy"}
)

func (cilium) Name() string { return "cilium" }

func (cilium) listPlace() string { return "spec.egress[].toFQDNs" }

func (c cilium) recognises(f *File) bool { return len(c.resources(f)) > 0 }

func (cilium) resources(f *File) []*document.Node {
	return slices.DeleteFunc(append([]*document.Node{f.Root}, f.Root.Get("items").Items()...), func(resource *document.Node) bool {
		return !slices.Contains(ciliumKinds, resource.Get("kind").Word())
	})
}

func (c cilium) read(files []*File, l *List) {
	r, specs := ciliumReader{into: l}, 0
	for _, f := range files {
		r.file = f
		for _, resource := range c.resources(f) {
			for _, spec := range append([]*document.Node{resource.Get("spec")}, resource.Get("specs").Items()...) {
				r.readSection(spec.Get("egress"), policy.AllowList)
				r.readSection(spec.Get("egressDeny"), policy.DenyList)
				if spec.Get("egress") != nil {
					specs++
				}
			}
		}
	}
	r.keepAllowed()
	if specs > 1 {
		l.advise("the rules of several policies are joined, whichever pods they select; remove what the agent does not need")
	}
	l.advise(anyPresetAdvice)
}

type ciliumReader struct {
	file *File
	into *List
	// allowed holds the allow rules. In oneLabel, "+.x" stands for Cilium's "*.x", which is one label deep.
	allowed, oneLabel []policy.Rule
}

func (r *ciliumReader) readSection(section *document.Node, list policy.List) {
	if !r.into.expect(r.file, section, document.Array) {
		return
	}
	r.file.HasList = true
	for _, rule := range section.Children {
		if r.into.expect(r.file, rule, document.Table) && (list == policy.DenyList || !isForLookups(rule)) {
			r.readRule(rule, list)
		}
	}
}

// isForLookups spots the rule that lets pods reach the cluster's DNS. A guard answers lookups itself.
func isForLookups(rule *document.Node) bool {
	ports := rule.Get("toPorts").Items()
	return (rule.Get("toEndpoints") != nil || rule.Get("toServices") != nil) && len(ports) > 0 && !slices.ContainsFunc(ports, func(entry *document.Node) bool {
		return entry.Get("rules", "dns") == nil && slices.ContainsFunc(entry.Get("ports").Items(), func(port *document.Node) bool { return textOf(port.Get("port")) != "53" })
	})
}

func textOf(node *document.Node) string {
	if node == nil {
		return ""
	}
	return node.Text
}

func (r *ciliumReader) readRule(rule *document.Node, list policy.List) {
	for _, member := range rule.Children {
		if !slices.Contains([]string{"toFQDNs", "toCIDR", "toCIDRSet", "toEntities", "toPorts"}, member.Key) {
			r.leaveOut(list, member, fmt.Errorf("a rule with %.80q cannot be kept; only names, ranges and ports can", member.Key))
			return
		}
	}
	if rule.Get("toPorts") != nil && len(rule.Children) == 1 && list == policy.AllowList {
		r.leaveOut(list, rule, errors.New("this rule opens its ports on every host; name the hosts"))
		return
	}
	targets := r.targets(rule, list)
	ports := r.ports(rule.Get("toPorts"), list)
	for _, target := range targets {
		r.add(target, ports, list)
	}
}

// ciliumTarget is a name, a pattern or a range.
type ciliumTarget struct {
	Entry
	except []Entry
}

var manyStars = regexp.MustCompile(`\*{2,}`)

func (r *ciliumReader) targets(rule *document.Node, list policy.List) (targets []ciliumTarget) {
	f, l := r.file, r.into
	for _, selector := range l.items(f, rule.Get("toFQDNs")) {
		name := cmp.Or(selector.Get("matchName"), selector.Get("matchPattern"))
		if !name.Is(document.String) || name.Key == "matchName" && strings.Contains(name.Text, "*") {
			r.leaveOut(list, selector, errors.New("a toFQDNs entry is a matchName with no *, or a matchPattern"))
			continue
		}
		targets = append(targets, ciliumTarget{Entry: Entry{manyStars.ReplaceAllString(name.Text, "**"), f.at(name)}})
	}
	for _, entry := range l.entries(f, rule.Get("toCIDR")) {
		targets = append(targets, ciliumTarget{Entry: entry})
	}
	for _, set := range l.items(f, rule.Get("toCIDRSet")) {
		if cidr := set.Get("cidr"); cidr.Is(document.String) {
			targets = append(targets, ciliumTarget{Entry{cidr.Text, f.at(cidr)}, l.entries(f, set.Get("except"))})
		} else {
			r.leaveOut(list, set, errors.New("a group's ranges are not in this file; write them out as cidr"))
		}
	}
	for _, entity := range l.entries(f, rule.Get("toEntities")) {
		if entity.Text == "world" || entity.Text == "all" {
			targets = append(targets, ciliumTarget{Entry: Entry{"*", entity.Source}})
		} else {
			l.leaveOut(ciliumDialect, list, entity.Source, fmt.Errorf("the entity %.80q has no fixed addresses; write its ranges out", entity.Text))
		}
	}
	if rule.Get("toPorts") != nil && len(rule.Children) == 1 {
		targets = append(targets, ciliumTarget{Entry: Entry{"*", f.at(rule)}})
	}
	return targets
}

// ports returns rules that hold only a scheme and ports.
func (r *ciliumReader) ports(toPorts *document.Node, list policy.List) (ports []policy.Rule) {
	entries := r.into.items(r.file, toPorts)
	if len(entries) == 0 {
		return []policy.Rule{{}}
	}
	for _, entry := range entries {
		if !entry.Is(document.Table) { // taken for one with no ports, it would open them all
			r.leaveOut(list, entry, errors.New(`an entry of toPorts is a table, such as {ports: [{port: "443"}]}`))
			continue
		}
		if i := slices.IndexFunc(entry.Members(), func(member *document.Node) bool { return member.Key != "ports" }); i >= 0 {
			r.leaveOut(list, entry.Children[i], fmt.Errorf("ports with %.80q cannot be kept; write rules such as GET https://host/path by hand", entry.Children[i].Key))
			continue
		}
		items := r.into.items(r.file, entry.Get("ports"))
		if len(items) == 0 {
			ports = append(ports, policy.Rule{})
		}
		for _, item := range items {
			if port, err := ciliumPort(item); err == nil {
				ports = append(ports, port)
			} else {
				r.leaveOut(list, item, err)
			}
		}
	}
	return ports
}

var ciliumProtocols = map[string]policy.Proto{"": policy.Other, "ANY": policy.Other, "TCP": policy.TCP, "UDP": policy.UDP}

func ciliumPort(item *document.Node) (policy.Rule, error) {
	text := textOf(item.Get("port"))
	if end := textOf(item.Get("endPort")); text == "0" {
		text = "*"
	} else if end != "" && end != "0" {
		text += "-" + end
	}
	rule, err := policy.ParseRule("localhost:" + text)
	scheme, known := ciliumProtocols[strings.ToUpper(item.Get("protocol").Word())]
	if err != nil || !known || !rule.HasPorts() {
		return rule, fmt.Errorf("the port %.40q cannot be kept; give a number, over TCP or UDP", text)
	}
	return policy.Rule{Scheme: scheme, Ports: rule.Ports}, nil
}

func (r *ciliumReader) leaveOut(list policy.List, node *document.Node, err error) {
	r.into.leaveOut(ciliumDialect, list, r.file.at(node), err)
}
