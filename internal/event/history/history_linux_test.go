package history

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/host/asuser"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFolder(t *testing.T) Folder { return Guard{Cgroup: "agent.slice"}.In(t.TempDir()) }

func runOf(uid int, name string) Guard {
	return Guard{Cgroup: cgroup.RunPrefix + name, Name: name, UID: uid}
}

// record keeps events as one life of a daemon would.
func record(f Folder, events ...event.Event) (err error) {
	hub := event.NewHub()
	recorder := Keep(f, hub, func(warning error) { err = warning })
	for _, e := range events {
		hub.Publish(e)
	}
	recorder.Close()
	return err
}

func named(host string) event.Event { return event.Event{Host: host} }

func readAll(t testing.TB, f Folder, w Window) (events []event.Event) {
	t.Helper()
	must(t, f.Read(w, func(e event.Event) error {
		events = append(events, e)
		return nil
	}, event.KindDecision, event.KindTraffic, event.KindChange))
	return events
}

func hostsIn(t *testing.T, f Folder, w Window) (hosts []string) {
	t.Helper()
	for _, e := range readAll(t, f, w) {
		if e.Lost > 0 {
			e.Host = "lost:" + strconv.FormatUint(e.Lost, 10)
		}
		hosts = append(hosts, e.Host)
	}
	return hosts
}

func expect(t *testing.T, f Folder, w Window, want string) {
	t.Helper()
	if got := strings.Join(hostsIn(t, f, w), " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSurvivesRestartsAndFiltersByTime(t *testing.T) {
	f, then := newFolder(t), time.Now().Add(-time.Hour).In(time.FixedZone("east", 5*3600))
	expect(t, f, Window{}, "")
	must(t, record(f, event.Event{Host: "old", Time: then}))
	must(t, record(f, named("new"), event.Event{Lost: 4}))
	expect(t, f, Window{Since: then}, "old new lost:4")
	expect(t, f, Window{Since: then.Add(time.Second)}, "new lost:4")
	expect(t, f, Window{Until: then.Add(time.Second)}, "old")
	expect(t, f, Window{Since: then.Add(24 * time.Hour)}, "")
	stop := errors.New("stop")
	if err := f.Read(Window{}, func(event.Event) error { return stop }, event.KindDecision); !errors.Is(err, stop) {
		t.Error(err)
	}
}

func TestTrafficAndChangesAreKept(t *testing.T) {
	f := runOf(0, "app").In(t.TempDir())
	upload := event.Event{Host: "a.example", Port: 443, Comm: "curl", Traffic: event.Traffic{Connections: 1, Sent: 100, Received: 7}}
	must(t, record(f, upload, event.Changed(event.Pause, "for 5m", "root"), upload))
	got := readAll(t, f, Window{})
	if len(got) != 2 || got[0].Traffic != (event.Traffic{Connections: 2, Sent: 200, Received: 14}) || got[0].Comm != "curl" ||
		got[1].Change != (event.Change{Action: event.Pause, Detail: "for 5m", By: "root"}) || got[1].Guard != "app" {
		t.Errorf("%+v", got)
	}
}

func FuzzDamageLosesNothingElse(f *testing.F) {
	f.Add(`{"time":"2027-01-02T10:00:00.123Z","verd`)
	f.Add(`{"time":"2027-01-02T10:00:00.123Z","verdict":"a later word"}` + "\n")
	f.Add(strings.Repeat("\x00", 2*maxLine))
	f.Fuzz(func(t *testing.T, damage string) {
		folder := newFolder(t)
		path := filepath.Join(folder.Dir, fileNames[event.KindDecision])
		must(t, record(folder, named("before")))
		text, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, append(text, strings.ReplaceAll(damage, headerPrefix, "")...), 0o600))
		must(t, record(folder, named("after")))
		if hosts := hostsIn(t, folder, Window{}); len(hosts) < 2 || hosts[0] != "before" || hosts[len(hosts)-1] != "after" {
			t.Errorf("read %q", hosts)
		}
	})
}

func TestFormats(t *testing.T) {
	f := newFolder(t)
	must(t, f.make())
	const line = `{"time":"2027-01-02T10:00:00.123Z","verdict":"deny","host":"a","a_later_key":1}` + "\n"
	path := filepath.Join(f.Dir, fileNames[event.KindDecision])
	must(t, os.WriteFile(path, []byte(`{"history_format":1}`+"\n"+line), 0o600))
	expect(t, f, Window{}, "a")
	must(t, os.WriteFile(path, []byte(`{"history_format":2}`+"\n"+line), 0o600))
	if err := f.Read(Window{}, nil, event.KindDecision); err == nil || !strings.Contains(err.Error(), "later egressd") {
		t.Error(err)
	}
}

// The files in testdata/format1 were written by commit 4836e26, with its rotation size lowered.
func TestTheFirstReleasesFoldersOpenWhole(t *testing.T) {
	root := t.TempDir()
	must(t, os.CopyFS(root, os.DirFS("testdata/format1")))
	folders, err := List(root, 1000)
	if err != nil || len(folders) != 2 || folders[0].Cgroup != "ai.slice/ai-a.slice" || !folders[1].IsRun() {
		t.Fatalf("%+v, %v", folders, err)
	}
	expect(t, folders[1], Window{}, "git.example lost:3")
	must(t, record(Guard{Cgroup: "ai.slice/ai-a.slice"}.In(root), named("new")))
	expect(t, folders[0], Window{}, "h0.example h1.example h2.example h3.example h4.example h5.example h6.example h7.example new")
	if e := readAll(t, folders[0], Window{})[7]; e.Count != 8 || e.PID != 42 || e.Comm != "curl" || e.UID != 1000 || e.Time.Minute() != 7 {
		t.Errorf("%+v", e)
	}
}

func TestALargeFileOfTheFirstReleaseIsNeverFolded(t *testing.T) {
	f, text := newFolder(t), []byte(header)
	for len(text) < quotas[event.KindDecision]-100 {
		text = appendLine(text, event.Event{Time: time.Now(), Host: strings.Repeat("a", 400)})
	}
	must(t, os.Mkdir(f.Dir, 0o750))
	must(t, os.WriteFile(filepath.Join(f.Dir, "events.jsonl"), text, 0o640))
	must(t, record(f, named("new")))
	if got, want := len(readAll(t, f, Window{})), strings.Count(string(text), "\n"); got != want {
		t.Errorf("read %d events of %d", got, want)
	}
}

func TestWritersShareAFolder(t *testing.T) {
	const writers, each = 4, 100
	f := newFolder(t)
	var writing sync.WaitGroup
	for range writers {
		writing.Go(func() {
			b := batch{store: store{folder: f, quota: 10_000}}
			for range each {
				b.add(event.Event{Time: time.Now()})
				if err := b.flush(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writing.Wait()
	if counted, lost := sum(readAll(t, f, Window{})); counted != writers*each || lost != 0 {
		t.Errorf("%d counted and %d lost", counted, lost)
	}
}

func sum(events []event.Event) (counted, lost uint64) {
	for _, e := range events {
		counted, lost = counted+e.Count, lost+e.Lost
	}
	return counted, lost
}

func TestFullDiskIsCounted(t *testing.T) {
	disk := t.TempDir()
	must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64k"))
	defer func() { must(t, syscall.Unmount(disk, 0)) }()
	ballast := filepath.Join(disk, "ballast")
	must(t, os.WriteFile(ballast, make([]byte, 32<<10), 0o600))
	b := batch{store: store{folder: Guard{Cgroup: "a"}.In(disk), quota: quotas[0]}}
	for range 500 {
		b.add(event.Event{Time: time.Now(), Count: 2})
		_ = b.flush()
	}
	if err := b.flush(); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
	must(t, os.Remove(ballast))
	must(t, b.flush())
	if counted, lost := sum(readAll(t, b.store.folder, Window{})); counted == 0 || lost == 0 || counted+lost != 1000 {
		t.Errorf("%d counted and %d lost, of 1000", counted, lost)
	}
}

func TestWhoMayRead(t *testing.T) {
	const readers, owner, other = 4242, 1001, 1002
	defer syscall.Umask(syscall.Umask(0o077))
	root := t.TempDir()
	must(t, errors.Join(os.Chmod(filepath.Dir(root), 0o755), os.Chown(root, 0, readers), os.Chmod(root, 0o750)))
	service, run := Guard{Cgroup: "agent.slice"}.In(root), runOf(owner, "app").In(root)
	must(t, errors.Join(record(service, named("a")), record(run, named("b"))))
	as := func(uid uint32, do func() error) error {
		return asuser.Do(syscall.Credential{Uid: uid, Gid: readers}, do)
	}
	for uid, want := range map[uint32][]string{0: {"a", "b"}, owner: {"a", "b"}, other: {"a"}} {
		var hosts []string
		err := as(uid, func() error {
			folders, err := List(root, int(uid))
			for _, f := range folders {
				err = errors.Join(err, f.Read(Window{}, func(e event.Event) error { hosts = append(hosts, e.Host); return nil }, event.KindDecision))
			}
			return err
		})
		if err != nil || !slices.Equal(hosts, want) {
			t.Errorf("user %d read %q, %v", uid, hosts, err)
		}
	}
	if err := as(other, func() error { return run.Read(Window{}, nil, event.KindDecision) }); !errors.Is(err, os.ErrPermission) {
		t.Errorf("another user's run: %v", err)
	}
	file := filepath.Join(run.Dir, fileNames[event.KindDecision])
	for _, change := range []func() error{
		func() error { return os.Truncate(file, 0) }, func() error { return os.Remove(file) },
		func() error { return os.Rename(run.Dir, run.Dir+"x") }, func() error { return os.Chmod(filepath.Dir(run.Dir), 0o777) },
	} {
		if err := as(owner, change); !errors.Is(err, os.ErrPermission) {
			t.Errorf("the run's user changed its history: %v", err)
		}
	}
}

func TestFolderThatCannotBeMade(t *testing.T) {
	if err := record(Guard{Cgroup: "a"}.In("/dev/null")); !errors.Is(err, syscall.ENOTDIR) {
		t.Error(err)
	}
}

func TestFolderNames(t *testing.T) {
	dirOf := func(name string) string { return Guard{Cgroup: name, UID: 7}.In("/r").Dir }
	for name, want := range map[string]string{
		"agent.slice": "agent.slice", "ai.slice/ai-a.slice": "ai.slice%2Fai-a.slice", "run": "@run", "..": "@..", "": "@", "@runs": "%40runs",
		"egressd-run-1": "@runs/7/egressd-run-1", "a.slice/egressd-run-2": "@runs/7/egressd-run-2",
	} {
		if got := dirOf(name); got != "/r/"+want {
			t.Errorf("%q: %s", name, got)
		}
	}
	long := strings.Repeat("a/", 200)
	if a, b := dirOf(long+"a"), dirOf(long+"b"); a == b || len(filepath.Base(a)) > 255 {
		t.Errorf("%s and %s", a, b)
	}
}
