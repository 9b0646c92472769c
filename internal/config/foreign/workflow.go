package foreign

import (
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// workflow is a GitHub workflow, or a composite action. Each format is named for one action that
// filters a job's traffic, and reads the steps of every such action.
type workflow struct {
	name   string
	tool   string
	action string // as it stands in "uses"
	inputs []workflowInput
	// blocksByDefault says that a step with no egress-policy refuses what is not listed.
	blocksByDefault bool
}

// workflowInput is an input of an action that holds a list.
type workflowInput struct {
	key     string
	list    policy.List
	dialect dialect
}

var (
	hardenRunner = &workflow{name: "harden-runner", tool: "Harden-Runner", action: "/harden-runner@", blocksByDefault: true, inputs: []workflowInput{
		{"allowed-endpoints", policy.AllowList, dialect{marks: starIsSubdomains, ports: portOrHTTPS, stars: starCrossesDots}},
		{"denied-endpoints", policy.DenyList, dialect{marks: starIsSubdomains, ports: ignoredPorts, stars: starCrossesDots}},
	}}
	bullfrog = &workflow{name: "bullfrog", tool: "Bullfrog", action: "/bullfrog@", inputs: []workflowInput{
		{"allowed-domains", policy.AllowList, dialect{marks: starIsSubdomains, stars: starCrossesDots}},
		{"allowed-ips", policy.AllowList, dialect{ranges: true}},
	}}
)

func (w *workflow) Name() string { return w.name }

func (w *workflow) listPlace() string {
	return "with." + w.inputs[0].key + " of a " + w.tool + " step"
}

// recognises leaves a workflow with no such step to Harden-Runner, which says where the list belongs.
func (w *workflow) recognises(f *File) bool {
	return w == hardenRunner && f.hasAny("jobs") || len(w.steps(f)) > 0
}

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

func (w *workflow) isUsedBy(step *document.Node) bool {
	return strings.Contains(strings.ToLower(step.Get("uses").Word()), w.action)
}

// steps also takes steps cut from a workflow, and a job that passes Harden-Runner's list, whose
// name is its own, to a reusable workflow.
func (w *workflow) steps(f *File) (steps []workflowStep) {
	add := func(job *document.Node, nodes ...*document.Node) {
		for _, node := range nodes {
			if foldInputs(node); w.isUsedBy(node) || w == hardenRunner && node.Get("with", w.inputs[0].key) != nil {
				steps = append(steps, workflowStep{node, job})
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

func (*workflow) read(files []*File, l *List) {
	lists := 0
	for _, f := range files {
		lists += hardenRunner.readSteps(f, l) + bullfrog.readSteps(f, l)
	}
	if lists > 1 {
		l.advise("the lists of several jobs are joined, so this allows more than any one of them; remove what the agent does not need")
	}
	l.advise(anyPresetAdvice)
}

// readSteps returns how many of the action's steps have a list of hosts.
func (w *workflow) readSteps(f *File, l *List) (lists int) {
	keys := layout{"": {"with"}, "with": {"egress-policy"}}
	var readers []endpointReader
	for _, input := range w.inputs {
		input.dialect.tool = w.tool
		keys["with"] = append(keys["with"], input.key)
		readers = append(readers, endpointReader{file: f, into: l, list: input.list, dialect: input.dialect})
	}
	for _, step := range w.steps(f) {
		keys.review(f, step.Node, "", l)
		for i, input := range w.inputs {
			readers[i].read(step, step.Get("with", input.key))
		}
		if mode := step.Get("with", "egress-policy"); mode.Word() == "audit" || mode == nil && !w.blocksByDefault {
			l.warn(f.at(mode, step.Node), "%s only records in audit, and refuses nothing; set egress-policy to block", w.tool)
		}
		if lookups := step.Get("with", "dns-policy"); lookups.Word() == "any" {
			l.warn(f.at(lookups), "any name can be looked up, so data can leave through DNS; remove dns-policy")
		}
		if step.Get("with", w.inputs[0].key) != nil {
			lists++
		}
	}
	return lists
}
