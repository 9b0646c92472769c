//go:build stress

package stress

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/egressd/egressd/tests/lab"
)

// The most that the daemon may hold under a flood, in bytes, and on top of that for each further
// network namespace, which has listeners of its own.
const (
	memoryLimit        = 64e6
	memoryPerNamespace = 0.1e6
)

// launch starts a daemon and does not wait for it. The denials that it prints are thrown away.
func (s *scene) launch(binary string) {
	s.t.Helper()
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	must(s.t, err)
	defer null.Close()
	cmd := s.Outside.Command(binary, "attach", "--cgroup", guarded)
	cmd.Stdout = null
	s.guard.Daemon = s.Start(cmd)
}

func (s *scene) attach(binary string) {
	s.t.Helper()
	s.launch(binary)
	s.guard.Daemon.Await("guarding")
}

// status is the part of `egressd status --json` that these tests read.
type status struct {
	Hooks       []string
	KernelBytes float64 `json:"kernel_bytes"`
	Counters    struct{ Refused, Lost int }
	Daemon      struct {
		Grants, Questions, Goroutines int
		Namespaces                    int     `json:"network_namespaces"`
		LiveBytes                     float64 `json:"live_bytes"`
	}
}

// status requires a whole guard with a ready daemon.
func (s *scene) status() (now status) {
	s.t.Helper()
	must(s.t, json.Unmarshal([]byte(s.guard.Control("status", "--json").OK().Stdout), &now))
	return now
}

// memory reads a line of the daemon's /proc/PID/status, in bytes.
func (s *scene) memory(field string) float64 {
	s.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.guard.Daemon.PID))
	must(s.t, err)
	_, value, _ := strings.Cut(string(text), field+":")
	var kib float64
	_, err = fmt.Sscan(value, &kib)
	must(s.t, err)
	return kib * 1024
}

func (s *scene) descriptors() int {
	s.t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.guard.Daemon.PID))
	must(s.t, err)
	return len(open)
}

// wantBoundedMemory judges the most that the daemon has ever had resident.
func (s *scene) wantBoundedMemory() {
	s.t.Helper()
	peak, now := s.memory("VmHWM"), s.status()
	s.t.Logf("the daemon's peak: %.1f MB; the kernel's maps now: %.1f MB; %+v", peak/1e6, now.KernelBytes/1e6, now.Daemon)
	if limit := memoryLimit + memoryPerNamespace*float64(now.Daemon.Namespaces-1); peak > limit {
		s.t.Errorf("the daemon took %.1f MB, over its limit of %.0f MB", peak/1e6, limit/1e6)
	}
}

// wantOneProgramAHook asks the kernel, not egressd, what is on the cgroup.
func (s *scene) wantOneProgramAHook(hooks int) {
	s.t.Helper()
	cgroup, err := os.Open(filepath.Join(lab.CgroupRoot, guarded))
	must(s.t, err)
	defer cgroup.Close()
	found := 0
	for hook := range ebpf.AttachCgroupUnixGetsockname + 1 {
		// Ingress is number 0, which prints as None.
		if hook != ebpf.AttachCGroupInetIngress && !strings.Contains(strings.ToLower(hook.String()), "cgroup") {
			continue
		}
		attached, err := link.QueryPrograms(link.QueryOptions{Target: int(cgroup.Fd()), Attach: hook})
		if err != nil {
			continue // This kernel lacks the hook. The total shows if it is one of the guard's.
		}
		if found += len(attached.Programs); len(attached.Programs) > 1 {
			s.t.Fatalf("%v has %d programs", hook, len(attached.Programs))
		}
	}
	if found != hooks {
		s.t.Fatalf("%d hooks have a program, want %d", found, hooks)
	}
}
