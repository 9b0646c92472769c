package loader

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

// pinReleased pins and attaches the programs that were released with maps_v1, which testdata holds.
func pinReleased(t *testing.T) (*Guard, cgroup.Group, map[string]*ebpf.Map) {
	t.Helper()
	group, err := cgroup.Ensure(t.Name())
	must(t, err)
	dir, err := pinDir(group.Name)
	must(t, errors.Join(err, mountBPFFS(), os.MkdirAll(filepath.Join(dir, olderFolder), 0o700)))
	t.Cleanup(func() { must(t, errors.Join(Remove(group.Name), group.Destroy())) })

	spec, err := ebpf.LoadCollectionSpec("testdata/maps_v1_" + runtime.GOARCH + ".o")
	must(t, err)
	for _, name := range pinnedMaps() {
		if spec.Maps[name] != nil {
			spec.Maps[name].Pinning = ebpf.PinByName
		}
	}
	for _, unused := range []string{"connect_unix", "sendmsg_unix", "query_verdict", "query_hello"} {
		delete(spec.Programs, unused)
	}
	released, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: filepath.Join(dir, olderFolder)}})
	must(t, err)
	t.Cleanup(released.Close)

	guard := reopen(t, group)
	folder, err := os.Open(group.Path)
	must(t, err)
	defer folder.Close()
	programs := &Programs{guard: guard, collection: released, hookTypes: map[string]ebpf.AttachType{}}
	for name, program := range spec.Programs {
		programs.hookTypes[name] = program.AttachType
		must(t, programs.attach(name, folder, group.ID))
	}
	return guard, group, released.Maps
}

func reopen(t *testing.T, group cgroup.Group) *Guard {
	t.Helper()
	guard, err := Open(group.Name)
	must(t, err)
	t.Cleanup(guard.Close)
	return guard
}

func pinsOf(t *testing.T, guard *Guard) []string {
	t.Helper()
	pins, err := filepath.Glob(guard.dir + "/*/*")
	must(t, err)
	return pins
}

func TestAMigrationHasNoGapWhereverItIsCutShort(t *testing.T) {
	guard, group, older := pinReleased(t)
	server := newEchoServer(t, publicAddress(t, 1))
	set, err := guard.Acquire(allowing(t, "listed.test:1024-65535").NameSpans("listed.test"))
	must(t, err)
	key, value := toGrantKey("listed.test", server.at.Addr()), olderGrant{uint64(set), uint64(policy.Forever)}
	must(t, errors.Join(older[bpf.GuardMapGrants].Put(&key, &value), older[bpf.GuardMapSharedGrants].Put(&key.Addr, &value)))

	const checks, half = 80, 50
	listed, tenant := helloFor("listed.test"), helloFor("tenant.test")
	sockets := agentSockets(t, group, unix.SOCK_STREAM, 3*checks+1)
	open, halfRead, fresh := sockets[0], sockets[1:][:2*checks], sockets[1+2*checks:]
	must(t, errors.Join(open.connect(server.at), open.echo(listed)))
	for _, socket := range halfRead {
		must(t, errors.Join(socket.connect(server.at), socket.echo(listed[:half])))
	}
	done := 0
	check := func() {
		t.Helper()
		good, bad := halfRead[2*done], halfRead[2*done+1]
		must(t, errors.Join(open.echo([]byte("more")), good.echo(listed[half:]), bad.send(tenant[half:])))
		must(t, errors.Join(fresh[done].connect(server.at), fresh[done].echo(listed)))
		if !bad.state(t, guard).Refused() || strings.Contains(server.seen(), "tenant.test") {
			t.Fatalf("check %d: the other tenant's hello was not refused", done)
		}
		done++
	}
	check()

	before := pinsOf(t, guard)
	must(t, Verify(group.Name))
	if created, err := Create(group.Name); err != nil || !slices.Equal(before, pinsOf(t, created)) {
		t.Fatalf("Verify and Create must leave the pins as they are: %v", err)
	}

	// Each process gets further than the last, and is then taken to have been killed.
	for _, reach := range []func(steps int) int{func(int) int { return 2 }, func(int) int { return 12 }, func(steps int) int { return steps - 1 }} {
		successor := reopen(t, group)
		programs, err := successor.Load()
		must(t, err)
		steps := successor.migration(programs)
		for _, step := range steps[:reach(len(steps))] {
			must(t, step())
			check()
		}
		programs.Close()
	}
	last := reopen(t, group)
	must(t, last.Migrate())
	check()

	if slices.ContainsFunc(pinsOf(t, last), func(pin string) bool { return !strings.Contains(pin, mapsFolder) }) {
		t.Errorf("the pins are %v", pinsOf(t, last))
	}
	if counters, err := last.Counters(); err != nil || counters.Allowed != uint64(1+2*checks+done) {
		t.Errorf("the counters are %+v, %v", counters, err)
	}
	if events := unreadEvents(t, last); len(events) != done || events[0].Name != "tenant.test" {
		t.Errorf("%d hellos were refused, and the events are %+v", done, events)
	}
	control := agentSockets(t, cgroup.Group{Path: lab.CgroupRoot}, unix.SOCK_STREAM, 1)[0]
	must(t, errors.Join(control.connect(server.at), control.echo(tenant)))
}

func unreadEvents(t *testing.T, guard *Guard) (events []Event) {
	t.Helper()
	reader, err := guard.Events()
	must(t, err)
	defer reader.Close()
	must(t, reader.Drain())
	for event, err := reader.Next(); !errors.Is(err, io.EOF); event, err = reader.Next() {
		if must(t, err); !event.NewNamespace {
			events = append(events, event)
		}
	}
	return events
}

func TestAnUnmigratedGuardCanBeReadResumedAndSealed(t *testing.T) {
	guard, group, _ := pinReleased(t)
	server := newEchoServer(t, publicAddress(t, 1))
	sockets := agentSockets(t, group, unix.SOCK_STREAM, 3)
	pause := func() {
		must(t, guard.switchTo(func(s *bpf.GuardSettings) { s.PauseUntil, s.Tag = uint64(boottime.Now()+time.Hour), TagFor(group.ID) }))
	}
	pause()
	must(t, sockets[0].connect(server.at))

	settings, err := reopen(t, group).Settings()
	_, missing := guard.Hooks(group.ID)
	missing = slices.DeleteFunc(missing, func(hook string) bool { return strings.HasSuffix(hook, "_unix") }) // left out above
	if err != nil || settings.Sealed || settings.PauseUntil == 0 || len(missing) > 0 {
		t.Fatalf("the settings are %+v, %v, and %v are missing", settings, err, missing)
	}
	if _, err := guard.Stage(allowing(t), Daemon{}); err == nil {
		t.Error("a change was staged on maps that the hooks do not read")
	}
	must(t, reopen(t, group).EndPause())
	if err := sockets[1].connect(server.at); !errors.Is(err, unix.EPERM) {
		t.Errorf("after the pause, connect gives %v", err)
	}
	pause()
	must(t, reopen(t, group).Clear())
	if err := sockets[2].connect(server.at); !errors.Is(err, unix.EPERM) {
		t.Errorf("after Clear, connect gives %v", err)
	}
}
