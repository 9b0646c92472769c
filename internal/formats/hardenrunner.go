package formats

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/document"
	"github.com/egressd/egressd/policy"
)

// hardenRunner is a GitHub workflow, or a composite action, with Harden-Runner steps.
type hardenRunner struct{}

var (
	hardenAllowDialect = dialect{tool: "Harden-Runner", marks: starIsSubdomains, ports: portOrHTTPS, globs: true}
	hardenDenyDialect  = dialect{tool: "Harden-Runner", marks: starIsSubdomains, ports: ignoredPorts, globs: true}
	hardenLayout       = layout{"": {"with"}, "with": {"allowed-endpoints", "denied-endpoints", "egress-policy"}}
	// endpointWord keeps a ${{ }} expression in one piece.
	endpointWord = regexp.MustCompile(`(?:\$\{\{[^{}]*\}\}|\S)+`)
)

func (hardenRunner) Name() string { return "harden-runner" }

func (hardenRunner) listPlace() string {
	return "with.allowed-endpoints of a step-security/harden-runner step"
}

func (h hardenRunner) recognises(f *File) bool { return f.hasAny("jobs") || len(h.steps(f)) > 0 }

// steps also takes a job that passes the list to a reusable workflow, and steps cut from a workflow.
func (hardenRunner) steps(f *File) []*document.Node {
	jobs := f.Root.Get("jobs").Members()
	steps := slices.Concat(jobs, f.Root.Items())
	for _, holder := range slices.Concat(jobs, []*document.Node{f.Root, f.Root.Get("runs")}) {
		if len(steps) <= policy.MaxRules { // aliases can repeat a long list without end
			steps = append(steps, holder.Get("steps").Items()...)
		}
	}
	return slices.DeleteFunc(steps, func(step *document.Node) bool {
		return !strings.Contains(strings.ToLower(step.Get("uses").Word()), "/harden-runner@") && step.Get("with", "allowed-endpoints") == nil
	})
}

func (h hardenRunner) read(files []*File, l *List) {
	lists := 0
	for _, f := range files {
		for _, step := range h.steps(f) {
			hardenLayout.review(f, step, "", l)
			allowed := step.Get("with", "allowed-endpoints")
			l.keep(h.endpoints(f, allowed, hardenAllowDialect, policy.AllowList, l))
			l.keep(h.endpoints(f, step.Get("with", "denied-endpoints"), hardenDenyDialect, policy.DenyList, l))
			if mode := step.Get("with", "egress-policy"); mode.Word() == "audit" {
				l.warn(f.at(mode), "Harden-Runner only records in audit, and refuses nothing; set egress-policy to block")
			}
			if allowed != nil {
				lists++
			}
		}
	}
	if lists > 1 {
		l.advise("the lists of several jobs are joined, so this allows more than any one of them; remove what the agent does not need")
	}
	l.advise(anyPresetAdvice)
}

func (hardenRunner) endpoints(f *File, node *document.Node, d dialect, list policy.List, l *List) Section {
	if f.entries > policy.MaxRules || !l.expect(f, node, document.String) {
		return Section{}
	}
	f.HasList = true
	words := endpointWord.FindAllString(node.Text, policy.MaxRules+1)
	if !l.admit(f, f.at(node), len(words)) {
		return Section{}
	}
	// YAML has folded the lines, so each word is looked for again in the text.
	rest, line := f.Text[node.Start:], node.StartLine
	var entries []Entry
	for _, word := range words {
		before, after, found := strings.Cut(rest, word)
		if rest = after; found {
			line += strings.Count(before, "\n")
		}
		entry := Entry{word, policy.Source{File: f.Path, Line: line}}
		switch {
		case strings.Contains(word, "${{"):
			l.leaveOut(d, list, entry.Source, fmt.Errorf("%.80q: an expression has no value outside its workflow; write the hosts out", word))
		case isPlainWord(word):
			l.leaveOut(d, list, entry.Source, fmt.Errorf("%.80q is no host: a block of text takes no comments; move them above the key", word))
		default:
			entries = append(entries, entry)
		}
	}
	return l.translate(d, list, entries)
}
