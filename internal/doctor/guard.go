//go:build linux

package doctor

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// nowhere is a name server that does not exist. Only the redirect makes it answer.
const nowhere = "127.101.103.100:53"

func (r *report) examineGuard(guard registry.Entry) {
	restart, which := "run `"+guard.Restart()+"`", " "+printable.Command("--cgroup", guard.Name)
	group, groupErr := cgroup.Resolve(guard.Name)
	status, err := registry.Inspect(guard.Name)
	if !r.require("hooks", errors.Join(groupErr, err)) {
		return
	}
	if !status.Enforcing {
		r.add("hooks", Fail, "these hooks are not on the cgroup: "+strings.Join(status.MissingHooks, ", "), "stop its daemon, and "+restart)
		return
	}
	r.add("hooks", OK, fmt.Sprintf("all %d hooks are on the cgroup", len(status.Hooks)), "")
	switch {
	case status.Paused:
		r.add("mode", Warn, "it is paused, so only cloud metadata, link-local and multicast addresses are refused", "run `sudo egressd resume"+which+"`")
	case status.Mode == policy.ModeAudit || status.Mode == policy.ModeOff:
		r.add("mode", Warn, "the mode is "+status.Mode.String()+", so unlisted hosts are open", "run `sudo egressd lock"+which+"`")
	}
	reply, err := control.Call(guard, control.Request{Op: control.OpStatus, Brief: true})
	if err != nil {
		r.add("daemon", Fail, "its daemon is not running, so lookups fail", restart)
	} else if reply.Status.Stale {
		r.add("stale", Warn, "a policy file has changed since it was read, and the change is not loaded", "run `sudo egressd reload"+which+"`")
	}
	r.require("proof", r.proveLiveGuard(group, status, err == nil))
}

func (r *report) proveLiveGuard(group cgroup.Group, status *control.Status, hasDaemon bool) (err error) {
	kernel, err := loader.Open(group.Name)
	if err != nil {
		return err
	}
	defer kernel.Close()
	level := kernel.Level()
	r.level(level)
	r.services(kernel, group)
	r.rawSockets(group, level) // before the probe, which is such a process
	if err := r.floor(kernel); err != nil {
		return err
	}
	inside, err := group.NewJob()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, inside.Destroy()) }()
	var proofs []proof
	for _, transport := range []policy.Proto{policy.TCP, policy.UDP} {
		p := proof{
			check: "local-" + transport.String(), what: strings.ToUpper(transport.String()) + " to another service on this machine",
			network: transport.String(), addr: loopback, payload: probeText,
		}
		const anEphemeralPort = 45000
		answer, err := kernel.Ask(transport, netip.AddrPortFrom(loopback, anEphemeralPort), false)
		if err != nil {
			return err
		}
		if answer.Verdict.Passes() {
			p.openByChoice = fmt.Sprintf("the policy says %s (%s); a local proxy would carry anything", answer.Verdict, answer.Reason)
		}
		proofs = append(proofs, p)
	}
	if err := r.prove(inside, proofs); err != nil {
		return err
	}
	if level != loader.CgroupOnly {
		if err := r.proveMachineHooks(inside, kernel, status.Paused); err != nil {
			return err
		}
	}
	return r.lookupsAndRawSockets(inside, status, hasDaemon)
}

// floor asks the programs in the kernel's test run, so no packet goes to any of these addresses.
func (r *report) floor(kernel *loader.Guard) error {
	for _, prefix := range policy.Floor {
		answer, err := kernel.Ask(policy.TCP, netip.AddrPortFrom(prefix.Addr(), policy.HTTPPort), false)
		if err != nil {
			return err
		}
		if answer.Verdict != policy.Deny || answer.Reason != policy.ReasonFloor {
			return fmt.Errorf("the kernel's verdict on %s is %s (%s), not the floor's", prefix, answer.Verdict, answer.Reason)
		}
	}
	r.add("floor", OK, fmt.Sprintf("the kernel refuses all %d ranges of cloud metadata, link-local and multicast addresses", len(policy.Floor)), "")
	return nil
}

func (r *report) lookupsAndRawSockets(inside cgroup.Group, status *control.Status, hasDaemon bool) error {
	// No mode sends a name of the floor upstream.
	query, err := new(dns.Msg).SetQuestion(dns.Fqdn(policy.FloorNames[0]), dns.TypeA).Pack()
	if err != nil {
		return err
	}
	outcomes, err := probe(&inside, []attempt{{Network: "raw"}, {Network: "udp", Address: nowhere, Payload: query, WantsReply: true}})
	if err != nil {
		return err
	}
	if outcomes[0].Error != "" {
		r.add("raw", OK, "a raw IP socket is refused", "")
	} else if !status.Paused && status.Mode != policy.ModeOff {
		r.add("raw", Fail, "a raw IP socket CAN BE MADE", "")
	}
	var reply dns.Msg
	if reply.Unpack(outcomes[1].Reply) == nil && reply.Rcode == dns.RcodeNameError {
		r.add("dns", OK, "a lookup sent to any server is answered by egressd", "")
	} else if hasDaemon {
		r.add("dns", Fail, "a lookup was not answered by egressd: "+outcomes[1].Error, "")
	}
	return nil
}
