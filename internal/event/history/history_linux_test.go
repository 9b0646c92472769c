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

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) store { return store{filepath.Join(t.TempDir(), "guard"), maxFileSize} }

// keep records events as one life of a daemon would.
func keep(s store, events ...event.Event) error {
	hub := event.NewHub()
	sub := hub.Subscribe(false)
	for _, e := range events {
		hub.Publish(e)
	}
	hub.Close()
	return record(s, sub)
}

func named(host string) event.Event { return event.Event{Host: host} }

func hostsSince(t *testing.T, s store, since time.Time) (hosts []string) {
	t.Helper()
	must(t, Read(s.dir, since, func(e event.Event) error {
		if e.Lost > 0 {
			e.Host = "lost:" + strconv.FormatUint(e.Lost, 10)
		}
		hosts = append(hosts, e.Host)
		return nil
	}))
	return hosts
}

func expect(t *testing.T, s store, since time.Time, want string) {
	t.Helper()
	if got := strings.Join(hostsSince(t, s, since), " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSurvivesRestartsAndFiltersByTime(t *testing.T) {
	s, then := newStore(t), time.Now().Add(-time.Hour).In(time.FixedZone("east", 5*3600))
	expect(t, s, time.Time{}, "")
	must(t, keep(s, event.Event{Host: "old", Time: then}))
	must(t, keep(s, named("new"), event.Event{Lost: 4}))
	expect(t, s, then, "old new lost:4")
	expect(t, s, then.Add(time.Second), "new lost:4")
	expect(t, s, then.Add(24*time.Hour), "")
	stop := errors.New("stop")
	if err := Read(s.dir, then, func(event.Event) error { return stop }); !errors.Is(err, stop) {
		t.Error(err)
	}
}

func FuzzDamageLosesNothingElse(f *testing.F) {
	f.Add(`{"time":"2027-01-02T10:00:00.123Z","verd`)
	f.Add(`{"time":"2027-01-02T10:00:00.123Z","verdict":"a later word"}` + "\n")
	f.Add(strings.Repeat("\x00", 2*maxLine))
	f.Fuzz(func(t *testing.T, damage string) {
		s := newStore(t)
		must(t, keep(s, named("before")))
		text, err := os.ReadFile(fileName(s.dir, 0))
		must(t, err)
		must(t, os.WriteFile(fileName(s.dir, 0), append(text, strings.ReplaceAll(damage, headerPrefix, "")...), 0o600))
		must(t, keep(s, named("after")))
		if hosts := hostsSince(t, s, time.Time{}); len(hosts) < 2 || hosts[0] != "before" || hosts[len(hosts)-1] != "after" {
			t.Errorf("read %q", hosts)
		}
	})
}

func TestFormats(t *testing.T) {
	s := newStore(t)
	must(t, s.makeDir())
	const line = `{"time":"2027-01-02T10:00:00.123Z","verdict":"deny","host":"a","a_later_key":1}` + "\n"
	must(t, os.WriteFile(fileName(s.dir, 0), []byte(`{"history_format":1}`+"\n"+line), 0o600))
	expect(t, s, time.Time{}, "a")
	must(t, os.WriteFile(fileName(s.dir, 0), []byte(`{"history_format":2}`+"\n"+line), 0o600))
	if err := Read(s.dir, time.Time{}, nil); err == nil || !strings.Contains(err.Error(), "later egressd") {
		t.Error(err)
	}
}

func TestRotationKeepsTheNewestInOrder(t *testing.T) {
	s := newStore(t)
	s.maxSize = 1000
	var all []string
	for i := range 100 {
		all = append(all, strconv.Itoa(i))
		must(t, keep(s, named(all[i])))
	}
	kept := hostsSince(t, s, time.Time{})
	if len(kept) < 15 || len(kept) > 30 || !slices.Equal(kept, all[len(all)-len(kept):]) {
		t.Errorf("kept %q", kept)
	}
}

func TestWritersShareAFolder(t *testing.T) {
	const writers, each = 4, 150
	s := newStore(t)
	s.maxSize = 60_000 // one rotation, and no file reaches twice the size
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			for i := range each {
				if err := keep(s, named(strconv.Itoa(w*each+i))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writing.Wait()
	hosts := hostsSince(t, s, time.Time{})
	if distinct := slices.Compact(slices.Sorted(slices.Values(hosts))); len(hosts) != writers*each || len(distinct) != len(hosts) {
		t.Errorf("read %d events, %d of them distinct", len(hosts), len(distinct))
	}
}

func TestStoppedWriterHoldsNobodyUp(t *testing.T) {
	s := newStore(t)
	s.maxSize = 1000
	must(t, s.makeDir())
	lock, err := os.Create(filepath.Join(s.dir, "lock"))
	must(t, err)
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	for range 30 {
		err = keep(s, named("a"))
	}
	if err == nil || s.size() > 3*s.maxSize {
		t.Errorf("the file grew to %d bytes, with the error %v", s.size(), err)
	}
	must(t, lock.Close())
	must(t, keep(s, named("b")))
}

func TestFullDiskIsCounted(t *testing.T) {
	disk := t.TempDir()
	must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64k"))
	defer func() { must(t, syscall.Unmount(disk, 0)) }()
	ballast := filepath.Join(disk, "ballast")
	must(t, os.WriteFile(ballast, make([]byte, 32<<10), 0o600))
	b := batch{store: store{filepath.Join(disk, "guard"), maxFileSize}}
	for range 500 {
		b.add(event.Event{Time: time.Now(), Count: 2})
		_ = b.flush()
	}
	if err := b.flush(); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
	must(t, os.Remove(ballast))
	must(t, b.flush())
	var counted, lost uint64
	must(t, Read(b.store.dir, time.Time{}, func(e event.Event) error {
		counted, lost = counted+e.Count, lost+e.Lost
		return nil
	}))
	if counted == 0 || lost == 0 || counted+lost != 1000 {
		t.Errorf("%d counted and %d lost, of 1000", counted, lost)
	}
}

func TestGroupCanRead(t *testing.T) {
	const group = 4242
	defer syscall.Umask(syscall.Umask(0o077))
	s := newStore(t)
	must(t, os.Chown(filepath.Dir(s.dir), -1, group))
	must(t, keep(s, named("a")))
	for path, mode := range map[string]uint32{s.dir: 0o750, fileName(s.dir, 0): 0o640} {
		var stat syscall.Stat_t
		if must(t, syscall.Stat(path, &stat)); stat.Gid != group || stat.Mode&0o777 != mode {
			t.Errorf("%s: group %d, mode %o", path, stat.Gid, stat.Mode)
		}
	}
}

func TestFolderThatCannotBeMade(t *testing.T) {
	if err := Record("/dev/null/guard", event.NewHub().Subscribe(false)); !errors.Is(err, syscall.ENOTDIR) {
		t.Error(err)
	}
}

func TestPath(t *testing.T) {
	for name, want := range map[string]string{
		"agent.slice": "agent.slice", "ai.slice/ai-a.slice": "ai.slice%2Fai-a.slice", "run": "@run", "..": "@..", "": "@",
		"egressd-run-1": "run", "a.slice/egressd-run-2.scope": "run",
	} {
		if got := Path(name); got != Root+"/"+want {
			t.Errorf("%q: %s", name, got)
		}
	}
	long := strings.Repeat("a/", 200)
	if a, b := Path(long+"a"), Path(long+"b"); a == b || len(filepath.Base(a)) > 255 {
		t.Errorf("%s and %s", a, b)
	}
}

func BenchmarkRead(b *testing.B) {
	full := batch{store: store{b.TempDir(), maxFileSize}}
	for i := range 200_000 {
		if full.add(event.Event{Time: time.Now(), Host: strconv.Itoa(i) + ".example"}); len(full.text) > batchSize {
			must(b, full.flush())
		}
	}
	for name, since := range map[string]time.Time{"all": {}, "none": time.Now().Add(time.Second)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(b, Read(full.store.dir, since, func(event.Event) error { return nil }))
			}
		})
	}
}
