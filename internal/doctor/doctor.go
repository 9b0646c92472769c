//go:build linux

// Package doctor says what this machine supports, proves guards from inside, and names the ways
// round them that are open here. It contacts only listeners of its own.
package doctor

import (
	"slices"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

// Level is how a check came out.
type Level string

// The levels. Warn is a way round a guard that is open under some condition, or by choice.
const (
	OK   Level = "ok"
	Warn Level = "warn"
	Fail Level = "fail"
)

// Finding is the result of one check.
type Finding struct {
	Subject string `json:"subject"`
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// report gathers the findings about one subject.
type report struct {
	subject  string
	findings []Finding
}

func (r *report) add(check string, level Level, message, fix string) {
	r.findings = append(r.findings, Finding{r.subject, check, level, message, fix})
}

// require adds a failure if err is set, and reports whether it was not.
func (r *report) require(check string, err error) bool {
	if err != nil {
		r.add(check, Fail, err.Error(), "")
	}
	return err == nil
}

// Examine checks the machine, a trial guard of its own, and then each of guards. It needs root.
func Examine(guards []registry.Entry) []Finding {
	machine := &report{subject: "this machine"}
	_, err := cgroup.Resolve("/")
	if !machine.require("cgroup", err) || !machine.require("kernel", loader.CheckKernel()) {
		return machine.findings
	}
	machine.add("kernel", OK, "Linux "+loader.KernelRelease()+" has cgroup v2 and cgroup BPF", "")
	machine.changeableHellos()
	level, why := loader.AvailableLevel()
	if machine.level(level); level == loader.CgroupOnly {
		machine.weakestLevel(why)
	}
	trial := &report{subject: "a trial guard, in a network namespace of its own"}
	trial.require("trial", trial.proveTrialGuard())

	findings := slices.Concat(machine.findings, trial.findings)
	for _, guard := range guards {
		r := &report{subject: guard.Name}
		r.examineGuard(guard)
		findings = append(findings, r.findings...)
	}
	return findings
}

// Gaps names, with their fixes, the ways round a guard that are open on this machine.
func Gaps(group cgroup.Group) []string {
	var r report
	r.changeableHellos()
	if kernel, err := loader.Open(group.Name); err == nil {
		defer kernel.Close()
		r.services(kernel, group)
	}
	var gaps []string
	for _, f := range r.findings {
		if f.Level != OK && f.Check != checkExemptSockets {
			gaps = append(gaps, f.Message+"; "+f.Fix)
		}
	}
	return gaps
}

func (r *report) changeableHellos() {
	if loader.Supported().ReadsKernel {
		r.add("zero-copy", OK, "a TLS hello that its sender could still change is refused", "")
		return
	}
	r.add("zero-copy", Warn, "the kernel is locked down or has no BTF, so a TLS hello sent with sendfile or MSG_ZEROCOPY can be changed after its check",
		"boot with lockdown=integrity or none, on a kernel with CONFIG_DEBUG_INFO_BTF")
}
