package loader

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/tests/lab"
)

// endedRun attaches a guard, lets use work with it, removes its cgroup and recycles it. It returns
// the id of its program for packets.
func endedRun(t *testing.T, use func(*testing.T, *Guard, cgroup.Group)) (id ebpf.ProgramID) {
	t.Helper()
	t.Cleanup(func() { must(t, RemoveRecycled()) })
	t.Run("the run", func(t *testing.T) { // whose end closes its sockets
		guard, group := newGuard(t)
		attach(t, guard, group)
		id = egressProgram(t, guard)
		use(t, guard, group)
		guard.Close()
		must(t, errors.Join(group.Destroy(), Recycle(group.Name)))
	})
	return id
}

func egressProgram(t *testing.T, guard *Guard) ebpf.ProgramID {
	t.Helper()
	info, err := guard.describeLink("egress")
	must(t, err)
	return info.Program
}

func nextGuard(t *testing.T) (*Guard, cgroup.Group, ebpf.ProgramID) {
	t.Helper()
	guard, group := newGuard(t)
	attach(t, guard, group)
	return guard, group, egressProgram(t, guard)
}

func awaitReleased(t *testing.T, dir string) {
	t.Helper()
	for deadline := time.Now().Add(lab.Patience); !isReleased(dir); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the kernel did not release the cgroup")
		}
	}
}

// fillEveryMap writes ones to a key of each map that takes one.
func fillEveryMap(t *testing.T, guard *Guard) {
	t.Helper()
	for _, m := range guard.maps {
		key, value := make([]byte, m.KeySize()), bytes.Repeat([]byte{1}, int(m.ValueSize()))
		switch m.Type() {
		case ebpf.RingBuf, ebpf.SkStorage:
		case ebpf.PerCPUArray:
			must(t, m.Put(key, slices.Repeat([][]byte{value}, ebpf.MustPossibleCPU())))
		default:
			must(t, m.Put(key, value))
		}
	}
}

func isAsNew(t *testing.T, m *ebpf.Map) bool {
	t.Helper()
	if m.Type() == ebpf.RingBuf {
		ring, err := ringbuf.NewReader(m)
		must(t, err)
		defer ring.Close()
		return ring.AvailableBytes() == 0
	}
	for key, err := range keysOf(m) {
		if m.Type() == ebpf.SkStorage {
			return true
		}
		value, lookupErr := m.LookupBytes(key)
		must(t, errors.Join(err, lookupErr))
		if m.Type() != ebpf.Array && m.Type() != ebpf.PerCPUArray || len(bytes.Trim(value, "\x00")) > 0 {
			return false
		}
	}
	return true
}

func TestARecycledGuardKeepsNothingOfItsRun(t *testing.T) {
	server := newEchoServer(t, publicAddress(t, 1))
	first := endedRun(t, func(t *testing.T, guard *Guard, group cgroup.Group) {
		sockets := agentSockets(t, group, unix.SOCK_STREAM, 2)
		if err := sockets[0].connect(server.at); !errors.Is(err, unix.EPERM) { // which leaves an event
			t.Errorf("with no policy, connect gives %v", err)
		}
		must(t, guard.Apply(allowing(t, server.at.String()), 0, Daemon{}))
		must(t, sockets[1].connect(server.at))
		fillEveryMap(t, guard)
	})
	awaitReleased(t, recycled()[0])

	guard, group := newGuard(t)
	for name, m := range guard.maps {
		if !isAsNew(t, m) {
			t.Errorf("the map %s is not as a new one", name)
		}
	}
	if attach(t, guard, group); egressProgram(t, guard) != first {
		t.Fatal("the programs were loaded again")
	}
	if _, missing := guard.Hooks(group.ID); missing != nil {
		t.Errorf("it lacks %v", missing)
	}
	sockets := agentSockets(t, group, unix.SOCK_STREAM, 2)
	if err := sockets[0].connect(server.at); !errors.Is(err, unix.EPERM) {
		t.Errorf("with no policy of its own, connect gives %v", err)
	}
	must(t, guard.Apply(allowing(t, server.at.String()), 0, Daemon{}))
	must(t, sockets[1].connect(server.at))
}

func TestAGuardIsNotUsedAgainWhileAnythingOfItsRunIsLeft(t *testing.T) {
	leftovers := map[string]func(*testing.T, cgroup.Group) (release func()){
		"a socket": func(t *testing.T, group cgroup.Group) func() {
			fd, err := unix.FcntlInt(uintptr(agentSockets(t, group, unix.SOCK_STREAM, 1)[0]), unix.F_DUPFD_CLOEXEC, 0)
			must(t, err)
			return func() { unix.Close(fd) }
		},
		"a handle on its maps": func(t *testing.T, group cgroup.Group) func() {
			handle, err := Open(group.Name)
			must(t, err)
			return handle.Close
		},
	}
	for name, leave := range leftovers {
		t.Run(name, func(t *testing.T) {
			var release func()
			held := endedRun(t, func(t *testing.T, _ *Guard, group cgroup.Group) { release = leave(t, group) })
			// A guard that ended later is released no sooner than this one would have been.
			endedRun(t, func(*testing.T, *Guard, cgroup.Group) {})
			awaitReleased(t, recycled()[1])
			for range 2 {
				if _, _, id := nextGuard(t); id == held {
					t.Fatal("it was used again")
				}
			}
			release()
			awaitReleased(t, recycled()[0])
			if _, _, id := nextGuard(t); id != held {
				t.Error("it was not used again once it was free")
			}
		})
	}
}

func TestPruningCannotLockAGuardThatIsBeingTaken(t *testing.T) {
	endedRun(t, func(*testing.T, *Guard, cgroup.Group) {})
	old := recycled()[0]
	awaitReleased(t, old)
	pruner, err := os.Open(old)
	must(t, err)
	defer pruner.Close()

	dir := filepath.Join(pinRoot, "taken")
	lock := takeRecycled(dir)
	if lock == nil {
		t.Fatal("it was not taken")
	}
	defer func() { must(t, errors.Join(lock.Close(), unpin(dir))) }()
	if unix.Flock(int(pruner.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		t.Error("the pruner got the lock")
	}
	guard, err := openRecycled(dir)
	must(t, err)
	guard.Close()
}

func TestFewAndSmallGuardsAreRecycled(t *testing.T) {
	endedRun(t, func(t *testing.T, guard *Guard, _ cgroup.Group) {
		addrs := make([]netip.Addr, maxRecycledEntries)
		for i := range addrs {
			addrs[i] = netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)})
		}
		must(t, guard.SetLocalAddresses(1, addrs))
	})
	if left := recycled(); left != nil {
		t.Errorf("a large guard was kept: %v", left)
	}
	var groups []cgroup.Group
	for range maxRecycled + 2 {
		guard, group, _ := nextGuard(t)
		guard.Close()
		groups = append(groups, group)
	}
	for _, group := range groups {
		must(t, errors.Join(group.Destroy(), Recycle(group.Name)))
	}
	if left := recycled(); len(left) != maxRecycled {
		t.Errorf("kept %v", left)
	}
	must(t, RemoveRecycled())
	if _, err := os.Stat(recycledRoot); err == nil {
		t.Error("the folder is still there")
	}
}

func TestAGuardsProcessesShareOneSearch(t *testing.T) {
	guard, group := newGuard(t)
	if !Supported().ReadsKernel {
		t.Fatal("the kernel cannot be read")
	}
	ids := map[ebpf.ProgramID]bool{}
	var searchers []*searcher
	for range 2 {
		s, err := sharedSearcher(group.Name)
		must(t, err)
		defer s.close()
		info, err := s.objects.ListSockets.Info()
		must(t, err)
		id, _ := info.ID()
		ids[id], searchers = true, append(searchers, s)
	}
	if pins, _ := filepath.Glob(guard.dir + "/search/*"); len(ids) != 1 || len(pins) != 3 {
		t.Errorf("programs %v, pins %v", ids, pins)
	}

	// One that stops in its search holds nobody up.
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, errors.Join(err, unix.Bind(listener, &unix.SockaddrUnix{Name: "@wanted"})))
	defer unix.Close(listener)
	if !searchers[0].tryLock() || searchers[1].tryLock() {
		t.Fatal("want one search at a time")
	}
	found, err := Listeners(group.Name, nil)
	if err != nil || !slices.ContainsFunc(found, func(l Listener) bool { return l.Name == "@wanted" }) {
		t.Errorf("found %v, %v", found, err)
	}
}
