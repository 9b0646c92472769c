package loader

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

// balance turns each connect for one address to another, from the lab's root cgroup, as a socket
// load balancer does.
func balance(t *testing.T, service, backend netip.Addr) {
	t.Helper()
	const userIP4 = 4 // in struct bpf_sock_addr
	word := func(addr netip.Addr) int32 { return int32(binary.NativeEndian.Uint32(addr.AsSlice())) }
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupSockAddr, AttachType: ebpf.AttachCGroupInet4Connect, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, userIP4, asm.Word),
		asm.JNE.Imm32(asm.R2, word(service), "pass"),
		asm.Mov.Imm32(asm.R2, word(backend)),
		asm.StoreMem(asm.R1, userIP4, asm.R2, asm.Word),
		asm.Mov.Imm(asm.R0, 1).WithSymbol("pass"),
		asm.Return(),
	}})
	must(t, err)
	defer program.Close()
	attached, err := link.AttachCgroup(link.CgroupOptions{Path: lab.CgroupRoot, Attach: ebpf.AttachCGroupInet4Connect, Program: program})
	must(t, err)
	t.Cleanup(func() { attached.Close() })
}

func TestAVerdictSurvivesASocketLoadBalancer(t *testing.T) {
	guard, group := newGuard(t)
	attach(t, guard, group)
	backend := newEchoServer(t, publicAddress(t, 1))
	service := netip.AddrPortFrom(netip.MustParseAddr("10.96.0.7"), backend.at.Port())
	balance(t, service.Addr(), backend.at.Addr())
	sockets := agentSockets(t, group, unix.SOCK_STREAM, 3)
	apply := func(rules map[policy.List]string) {
		var layer policy.Layer
		for list, rule := range rules {
			must(t, layer.Add(list, rule, policy.Source{}))
		}
		p, err := policy.New(layer)
		must(t, errors.Join(err, guard.Apply(p, 0, Daemon{})))
	}

	exempt := map[policy.List]string{policy.ExemptList: service.String()}
	apply(exempt)
	for _, socket := range sockets[:2] {
		must(t, errors.Join(socket.connect(service), socket.echo([]byte("SSH-"))))
	}
	if err := sockets[2].connect(backend.at); !errors.Is(err, unix.EPERM) {
		t.Errorf("a connect straight to the backend gives %v", err)
	}
	apply(exempt)
	must(t, sockets[0].echo([]byte("again")))

	for i, narrower := range []map[policy.List]string{{}, {policy.ExemptList: service.String(), policy.DenyList: backend.at.Addr().String()}} {
		apply(narrower)
		must(t, sockets[i].send([]byte("secret")))
		if !sockets[i].state(t, guard).Refused() || backend.seen() != "SSH-SSH-again" {
			t.Errorf("under %v the backend got %q", narrower, backend.seen())
		}
	}
}
