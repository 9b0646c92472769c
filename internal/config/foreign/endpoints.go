package foreign

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

var (
	// endpointWord keeps a ${{ }} expression in one piece.
	endpointWord = regexp.MustCompile(`(?:\$\{\{[^{}]*\}\}|\S)+`)
	// reference is an expression that only names a value.
	reference = regexp.MustCompile(`^\$\{\{\s*((?i)env|inputs|matrix)(?:\.([\w-]+)|\['([\w-]+)'\])\s*\}\}$`)
)

// mostReferences bounds the searches in one list of one file. Later references are left out.
const mostReferences = 1000

// endpointReader reads one of a workflow's two lists, for each step in turn.
type endpointReader struct {
	file    *File
	into    *List
	list    policy.List
	dialect dialect

	references int
	followed   map[*document.Node]bool
}

func (r *endpointReader) read(step workflowStep, node *document.Node) {
	scopes := []*document.Node{step.Node, step.job, r.file.Root}
	r.into.keep(r.into.translate(r.dialect, r.list, r.entries(node, step.job, scopes)))
}

// entries returns the hosts in node. scopes hold the env tables that it sees, innermost first.
func (r *endpointReader) entries(node, job *document.Node, scopes []*document.Node) (entries []Entry) {
	for _, word := range r.words(node) {
		switch {
		case strings.Contains(word.Text, "${{"):
			entries = append(entries, r.expression(word, job, scopes)...)
		case isPlainWord(word.Text):
			r.leaveOut(word, "is no host: a block of text takes no comments; move them above the key")
		default:
			entries = append(entries, word)
		}
	}
	return entries
}

// expression follows a reference to the file's env. An input's default and a matrix's values
// hold for some runs only, so they are there for a check to judge, and no part of the policy.
func (r *endpointReader) expression(word Entry, job *document.Node, scopes []*document.Node) []Entry {
	if match := reference.FindStringSubmatch(word.Text); match != nil && r.references < mostReferences {
		r.references++
		context, name := strings.ToLower(match[1]), match[2]+match[3]
		for i, scope := range scopes {
			if value := scope.Get("env", name); context == "env" && value != nil {
				return r.follow(value, job, scopes[i+1:])
			}
		}
		for _, value := range r.possibleValues(context, name, job) {
			if value.Is(document.String) && r.list == policy.AllowList {
				r.into.translate(r.dialect, r.list, r.follow(value, nil, nil))
			}
		}
	}
	r.leaveOut(word, "has no fixed value in this file; write the hosts out, here or in env")
	return nil
}

func (r *endpointReader) possibleValues(context, name string, job *document.Node) []*document.Node {
	switch root, matrix := r.file.Root, job.Get("strategy", "matrix"); context {
	case "inputs":
		return []*document.Node{
			root.Get("inputs", name, "default"),
			root.Get("on", "workflow_call", "inputs", name, "default"), root.Get("on", "workflow_dispatch", "inputs", name, "default"),
		}
	case "matrix":
		values := slices.Clone(matrix.Get(name).Items())
		for _, combination := range matrix.Get("include").Items() {
			values = append(values, combination.Get(name))
		}
		return values
	}
	return nil
}

// follow reads a value once, however many steps refer to it.
func (r *endpointReader) follow(value, job *document.Node, scopes []*document.Node) []Entry {
	if r.followed[value] {
		return nil
	} else if r.followed == nil {
		r.followed = map[*document.Node]bool{}
	}
	r.followed[value] = true
	return r.entries(value, job, scopes)
}

func (r *endpointReader) leaveOut(word Entry, why string) {
	r.into.leaveOut(r.dialect, r.list, word.Source, fmt.Errorf("%.80q %s", word.Text, why))
}

func (r *endpointReader) words(node *document.Node) []Entry {
	f := r.file
	if f.entries > policy.MaxRules || !r.into.expect(f, node, document.String) {
		return nil
	}
	f.HasList = true
	words := endpointWord.FindAllString(node.Text, policy.MaxRules+1)
	if !r.into.admit(f, f.at(node), len(words)) {
		return nil
	}
	// YAML has folded the lines, so each word is looked for again in the text.
	rest, line := f.Text[node.Start:], node.StartLine
	entries := make([]Entry, len(words))
	for i, word := range words {
		before, after, found := strings.Cut(rest, word)
		if rest = after; found {
			line += strings.Count(before, "\n")
		}
		entries[i] = Entry{word, policy.Source{File: f.Path, Line: line}}
	}
	return entries
}
