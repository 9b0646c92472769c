package loader

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/policy"
)

// A guard that one release pinned must open whole in the next. If this fails, raise the number in
// mapsFolder, and carry the old maps over to the new.
func TestThePinnedLayoutIsThatOfItsSchema(t *testing.T) {
	spec, err := bpf.LoadGuard()
	must(t, err)
	var layout strings.Builder
	for _, name := range slices.Sorted(slices.Values(pinnedMaps())) {
		m := spec.Maps[name]
		fmt.Fprintln(&layout, name, m.Type, m.MaxEntries, m.Flags, describe(m.Key), describe(m.Value))
	}
	// Events and sockets hold these words by number. New ones go at the end.
	fmt.Fprintln(&layout, policy.VerdictWords[:4], policy.ReasonWords[:14], policy.ProtoWords[:8], policy.ModeWords[:4])
	schemas := map[string]string{"maps_v1": "0e78360ceb55a41d", "maps_v2": "47a67dd9f0369362"}
	if got := fmt.Sprintf("%.8x", sha256.Sum256([]byte(layout.String()))); got != schemas[mapsFolder] {
		t.Errorf("the layout is %s, and the schemas are %v:\n%s", got, slices.Collect(maps.Values(schemas)), layout.String())
	}
}

func describe(t btf.Type) string {
	if t == nil {
		return "none"
	}
	size, _ := btf.Sizeof(t)
	text := fmt.Sprint(size)
	if fields, isStruct := btf.UnderlyingType(t).(*btf.Struct); isStruct {
		for _, field := range fields.Members {
			text += fmt.Sprintf(" {%s@%d %s}", field.Name, field.Offset, describe(field.Type))
		}
	}
	return text
}

func TestOnlyRemoveLiftsAGuard(t *testing.T) {
	guard, group := newGuard(t)
	attach(t, guard, group)
	must(t, guard.Apply(allowing(t, "192.0.2.1"), 0, Daemon{Tag: TagFor(group.ID)}))
	guard.Close()

	again, err := Open(group.Name)
	must(t, err)
	defer again.Close()
	attach(t, again, group)
	settings, err := again.Settings()
	must(t, err)
	if _, missing := again.Hooks(group.ID); missing != nil || settings.Sealed {
		t.Fatalf("after adoption, %v are missing and the settings are %+v", missing, settings)
	}
	if names, err := Pinned(); err != nil || !slices.Contains(names, group.Name) {
		t.Fatalf("Pinned() = %v, %v", names, err)
	}

	must(t, Remove(group.Name))
	if attached, _ := again.Hooks(group.ID); attached != nil {
		t.Errorf("%v are still attached", attached)
	}
	if _, err := Open(group.Name); !errors.Is(err, ErrNotPinned) {
		t.Errorf("Open gives %v", err)
	}
}

func TestACgroupThatIsMadeAgainHasNoHooksUntilAttach(t *testing.T) {
	guard, group := newGuard(t)
	attach(t, guard, group)
	must(t, group.Destroy())
	group, err := cgroup.Ensure(group.Name)
	must(t, err)
	if attached, _ := guard.Hooks(group.ID); attached != nil {
		t.Fatalf("%v count as attached", attached)
	}
	attach(t, guard, group)
	if _, missing := guard.Hooks(group.ID); missing != nil {
		t.Fatalf("%v are missing", missing)
	}
}

func TestAnotherSchemaIsLeftInForce(t *testing.T) {
	guard, group := newGuard(t)
	attach(t, guard, group)
	must(t, os.Rename(filepath.Join(guard.dir, mapsFolder), filepath.Join(guard.dir, mapsPrefix+"999")))
	if _, err := Create(group.Name); err == nil || !strings.Contains(err.Error(), "newer egressd") {
		t.Errorf("Create gives %v", err)
	}
	if _, missing := guard.Hooks(group.ID); missing != nil {
		t.Errorf("%v are missing", missing)
	}
	must(t, Remove(group.Name))
}

func TestProgramsLoadWhereTheKernelCannotBeRead(t *testing.T) {
	defer func(probe func() Support) { Supported = probe }(Supported)
	Supported = func() Support { return Support{} }
	sharedInputs().relocated.Clear()
	defer sharedInputs().relocated.Clear()
	guard, group := newGuard(t)
	attach(t, guard, group)
	if attached, missing := guard.Hooks(group.ID); missing != nil || slices.Contains(attached, bpf.GuardProgConnectUnix) {
		t.Errorf("attached %v, missing %v", attached, missing)
	}
}

func TestTheKernelIsJudgedByItsFeatures(t *testing.T) {
	must(t, CheckKernel())
	spec, err := compiled()
	must(t, err)
	program := spec.Programs[bpf.GuardProgConnect4].Copy()
	program.Instructions = append(program.Instructions, asm.FnXdpAdjustHead.Call()) // which no kernel gives this hook
	if lacking := probe(program); !strings.Contains(lacking, "XdpAdjustHead in the hook cgroup/connect4") {
		t.Errorf("a missing helper gives %q", lacking)
	}
	program.AttachType = ebpf.AttachXDP
	if lacking := probe(program); lacking != "the BPF hook cgroup/connect4" {
		t.Errorf("a missing hook gives %q", lacking)
	}
}
