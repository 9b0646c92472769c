//go:build linux

// Package doctor says what this machine supports, proves guards from inside, and names the ways
// round them that are open here. It contacts only listeners of its own.
package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/internal/host/unixsockets"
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
	machine.optionalSupport()
	machine.socketFamilies()
	if len(guards) == 0 {
		machine.unixSockets(cgroup.Group{Name: "agent.slice"}, nil)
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
// refused holds the Unix sockets that its policy refuses.
func Gaps(group cgroup.Group, refused []string) []string {
	var r report
	r.changeableHellos()
	r.unixSockets(group, func(path string) bool { return slices.Contains(refused, path) })
	r.rawSockets(group)
	var gaps []string
	for _, f := range r.findings {
		if f.Level != OK && f.Check != checkExemptSockets {
			gaps = append(gaps, f.Message+"; "+f.Fix)
		}
	}
	return gaps
}

func (r *report) optionalSupport() {
	r.changeableHellos()
	if loader.Supported().UnixPaths {
		r.add("unix-hooks", OK, "the kernel checks the paths of Unix sockets", "")
	} else {
		r.add("unix-hooks", Warn, "the kernel cannot check the paths of Unix sockets", "use Linux 6.7 or later, or start the agent with `egressd run`")
	}
}

func (r *report) changeableHellos() {
	if loader.Supported().ReadsKernel {
		r.add("zero-copy", OK, "a TLS hello that its sender could still change is refused", "")
		return
	}
	r.add("zero-copy", Warn, "the kernel is locked down or has no BTF, so a TLS hello sent with sendfile or MSG_ZEROCOPY can be changed after its check",
		"boot with lockdown=integrity or none, on a kernel with CONFIG_DEBUG_INFO_BTF")
}

const checkExemptSockets = "exempt-sockets"

// unixSockets names the services that would act for the agent. With a nil isRefused, all are refused.
func (r *report) unixSockets(group cgroup.Group, isRefused func(path string) bool) {
	found, err := new(unixsockets.Finder).Find(group)
	if err != nil {
		r.add("unix-sockets", Warn, "tmux servers and ssh masters cannot be found: "+err.Error(), "load the kernel module unix_diag")
	}
	var refused, open []string
	for _, socket := range found {
		switch name := fmt.Sprintf("%s (%s)", socket.Path, socket.Service); {
		case !socket.Present || strings.HasPrefix(socket.Path, "/var/run/"):
		case isRefused == nil || isRefused(socket.Path):
			refused = append(refused, name)
		default:
			open = append(open, name)
		}
	}
	if len(open) > 0 {
		r.add(checkExemptSockets, Warn, "the policy lets the agent use "+strings.Join(open, ", "), "forget their exemptions, and use lock mode with strict on")
	}
	how := "through a symbolic link"
	if !loader.Supported().UnixPaths {
		how = "on this kernel"
	}
	if len(refused) > 0 {
		r.add("unix-sockets", Warn, fmt.Sprintf("a process that `egressd run` did not start can, %s, reach %s", how, strings.Join(refused, ", ")),
			"start the agent with `egressd run --cgroup "+group.Name+" -- COMMAND`")
	} else if len(open) == 0 {
		r.add("unix-sockets", OK, "no service here would act for the agent through a Unix socket", "")
	}
}

func (r *report) rawSockets(group cgroup.Group) {
	names, err := container.WithRawSockets(group)
	if !r.require("raw-sockets", err) {
		return
	}
	if len(names) == 0 {
		r.add("raw-sockets", OK, "no process in it can send packets past the hooks", "")
		return
	}
	message, fix, _ := strings.Cut(container.RawSocketWarning(names), "; ")
	r.add("raw-sockets", Fail, message, fix)
}
