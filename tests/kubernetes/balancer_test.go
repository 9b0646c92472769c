//go:build kubernetes

package kubernetes

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/egressd/egressd/cgroup"
)

// balance does what Cilium's socket load balancer does: a program on node1's own cgroup, above every
// pod's, rewrites a Service's address to a backend's at connect.
func balance(t *testing.T, service netip.Addr, backend netip.AddrPort) {
	const addressField, portField = 4, 24 // in struct bpf_sock_addr
	asLoaded := func(bytes []byte) int32 { return int32(binary.NativeEndian.Uint32(bytes)) }
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupSockAddr, AttachType: ebpf.AttachCGroupInet4Connect, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, addressField, asm.Word),
		asm.JNE.Imm32(asm.R2, asLoaded(service.AsSlice()), "pass"),
		asm.Mov.Imm32(asm.R2, asLoaded(backend.Addr().AsSlice())),
		asm.StoreMem(asm.R1, addressField, asm.R2, asm.Word),
		asm.Mov.Imm32(asm.R2, asLoaded(binary.BigEndian.AppendUint32(nil, uint32(backend.Port())<<16))),
		asm.StoreMem(asm.R1, portField, asm.R2, asm.Word),
		asm.Mov.Imm(asm.R0, 1).WithSymbol("pass"),
		asm.Return(),
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	node, err := cgroup.Resolve("node1")
	if err != nil {
		t.Fatal(err)
	}
	attached, err := link.AttachCgroup(link.CgroupOptions{Path: node.Path, Attach: ebpf.AttachCGroupInet4Connect, Program: program})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { attached.Close() })
}

func TestServicesUnderSocketLoadBalancing(t *testing.T) {
	t.Parallel()
	ns, tools := guarded(t), newNamespace(t, "off")
	// With no selector, kube-proxy refuses these, so only the rewrite can reach the server.
	tools.apply(service("web", ""), service("other", ""))
	ns.apply(policy("list", "services: [web."+tools.name+"]"))
	p := ns.create(pod{node: "node1"})
	tools.start(pod{first: webServer})
	backend := netip.MustParseAddrPort(tools.get("pod/agent", ".status.podIP") + ":8080")
	other := tools.get("service/other", ".spec.clusterIP")
	balance(t, netip.MustParseAddr(tools.get("service/web", ".spec.clusterIP")), backend)
	balance(t, netip.MustParseAddr(other), backend)

	p.ready()
	eventually(t, "the listed Service", func() bool {
		output, _ := p.sh("curl -fsS -m 10 http://web." + tools.name + ":8000")
		return output == "served"
	})
	for _, target := range []string{other + ":8000", backend.String()} {
		command := "curl -fsS -m 10 http://" + target
		if output, ok := p.sh(command); ok {
			t.Errorf("%s, which is not listed, answered: %s", target, output)
		}
		mustContain(t, onNode(t, "node1", command), "served")
	}
}
