package foreign

import (
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// hardenRunner is a GitHub workflow, or a composite action, with Harden-Runner steps.
type hardenRunner struct{}

var (
	hardenAllowDialect = dialect{tool: "Harden-Runner", marks: starIsSubdomains, ports: portOrHTTPS, globs: true}
	hardenDenyDialect  = dialect{tool: "Harden-Runner", marks: starIsSubdomains, ports: ignoredPorts, globs: true}
	hardenLayout       = layout{"": {"with"}, "with": {"allowed-endpoints", "denied-endpoints", "egress-policy"}}
)

func (hardenRunner) Name() string { return "harden-runner" }

func (hardenRunner) listPlace() string {
	return "with.allowed-endpoints of a step-security/harden-runner step"
}

func (h hardenRunner) recognises(f *File) bool { return f.hasAny("jobs") || len(h.steps(f)) > 0 }

// workflowStep is a step, with its job if it has one.
type workflowStep struct {
	*document.Node
	job *document.Node
}

// foldInputs puts the names of a step's inputs in lower case, since GitHub ignores theirs.
func foldInputs(step *document.Node) {
	for _, input := range step.Get("with").Members() {
		input.Key = strings.ToLower(input.Key)
	}
}

// steps also takes a job that passes the list to a reusable workflow, and steps cut from a workflow.
func (hardenRunner) steps(f *File) (steps []workflowStep) {
	seen := 0
	add := func(job *document.Node, nodes ...*document.Node) {
		if seen > policy.MaxRules { // aliases can repeat a long list without end
			return
		}
		for _, node := range nodes {
			foldInputs(node)
			step := workflowStep{node, job}
			if seen++; strings.Contains(strings.ToLower(step.Get("uses").Word()), "/harden-runner@") || step.Get("with", "allowed-endpoints") != nil {
				steps = append(steps, step)
			}
		}
	}
	add(nil, slices.Concat(f.Root.Items(), f.Root.Get("steps").Items(), f.Root.Get("runs", "steps").Items())...)
	for _, job := range f.Root.Get("jobs").Members() {
		add(job, job)
		add(job, job.Get("steps").Items()...)
	}
	return steps
}

func (h hardenRunner) read(files []*File, l *List) {
	lists := 0
	for _, f := range files {
		allow := endpointReader{file: f, into: l, list: policy.AllowList, dialect: hardenAllowDialect}
		deny := endpointReader{file: f, into: l, list: policy.DenyList, dialect: hardenDenyDialect}
		for _, step := range h.steps(f) {
			hardenLayout.review(f, step.Node, "", l)
			allowed := step.Get("with", "allowed-endpoints")
			allow.read(step, allowed)
			deny.read(step, step.Get("with", "denied-endpoints"))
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
