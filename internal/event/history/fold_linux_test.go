package history

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

const smallQuota = 200 << 10

// write appends n events, all of one kind, to a file with a small quota.
func write(t *testing.T, f Folder, n int, nth func(int) event.Event) {
	t.Helper()
	b := batch{store: store{folder: f, kind: nth(0).Kind(), quota: smallQuota}}
	for i := range n {
		if b.add(nth(i).Complete()); i%50 == 0 || i == n-1 {
			must(t, b.flush())
		}
		if size := sizeOf(b.store.path()); size > smallQuota {
			t.Fatalf("the file has %d bytes", size)
		}
	}
}

func padded(i int) event.Event {
	return event.Event{Proto: policy.DNS, Host: strconv.Itoa(i) + strings.Repeat("x", 200), Comm: strconv.Itoa(i)}
}

func TestAFloodDisplacesOnlyItself(t *testing.T) {
	const earlier, flood = 60, 4000
	for name, nth := range map[string]func(int) event.Event{
		"names": padded, "repeats": func(int) event.Event { return padded(0) },
	} {
		f := newFolder(t)
		write(t, f, earlier, func(i int) event.Event {
			return event.Event{Time: time.Now().AddDate(0, 0, -max(50-i, 0)), Proto: policy.DNS, Host: fmt.Sprintf("early%d", i)}
		})
		write(t, f, flood/2, nth)
		write(t, f, 1, func(int) event.Event { return event.Event{Reason: policy.ReasonFloor, Host: "amid"} })
		write(t, f, flood/2, func(i int) event.Event { return nth(flood + i) })

		hosts := hostsIn(t, f, Window{})
		kept := slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return !strings.HasPrefix(host, "early") })
		counted, lost := sum(readAll(t, f, Window{}))
		if len(kept) != earlier || !slices.Contains(hosts, "amid") || counted+lost != earlier+flood+1 || (lost > 0) != (name == "names") {
			t.Errorf("%s: %d earlier events are left; %d are counted and %d lost", name, len(kept), counted, lost)
		}
	}
}

func TestAFloodOfTrafficLosesNoByteAndHidesNoUpload(t *testing.T) {
	const flood, upload = 4000, 20 << 20
	f := newFolder(t)
	write(t, f, flood, func(i int) event.Event {
		e := padded(i)
		if e.Traffic = (event.Traffic{Connections: 1, Sent: 1}); i == flood/2 {
			e.Host, e.Traffic.Sent = "upload.example", upload
		}
		return e
	})
	var total event.Traffic
	for _, e := range readAll(t, f, Window{}) {
		total.Add(e.Traffic)
	}
	if hosts := hostsIn(t, f, Window{}); total != (event.Traffic{Connections: flood, Sent: flood - 1 + upload}) || !slices.Contains(hosts, "upload.example") {
		t.Errorf("%+v in %d rows", total, len(hosts))
	}
}

func TestAMonthOfWorkKeepsEachDayApart(t *testing.T) {
	const days, hosts, sumsADay = 31, 10, 500
	f, start := newFolder(t), time.Now().AddDate(0, 0, -days)
	morning := func(day int) time.Time {
		return time.Date(start.Year(), start.Month(), start.Day()+day, 9, 0, 0, 0, time.Local)
	}
	write(t, f, days*sumsADay, func(i int) event.Event {
		at := morning(i / sumsADay).Add(time.Duration(i%sumsADay) * time.Minute)
		return event.Event{Time: at, Host: strconv.Itoa(i % hosts), Traffic: event.Traffic{Sent: 1}}
	})
	for day := range days {
		sent := map[string]uint64{}
		for _, e := range readAll(t, f, Window{morning(day), morning(day + 1)}) {
			sent[e.Host] += e.Traffic.Sent
		}
		if len(sent) != hosts || sent["3"] != sumsADay/hosts {
			t.Fatalf("day %d: %v", day, sent)
		}
	}
}

func TestPruningFoldsFloodsBeforeItDeletesTheOldest(t *testing.T) {
	root := t.TempDir()
	oldest, flooded, newest, live := runOf(7, "a").In(root), runOf(7, "b").In(root), runOf(7, "c").In(root), runOf(7, "d").In(root)
	for i, f := range []Folder{live, oldest, flooded, newest} {
		write(t, f, 1, func(int) event.Event { return named("first") })
		if f.Name == flooded.Name {
			write(t, f, 400, padded)
		}
		for _, name := range []string{guardFile, fileNames[event.KindDecision]} {
			must(t, os.Chtimes(filepath.Join(f.Dir, name), time.Time{}, time.Now().Add(time.Duration(i-9)*time.Hour)))
		}
	}
	lock, err := live.lock(liveLock, unix.LOCK_SH)
	must(t, err)
	defer lock.Close()
	for _, c := range []struct {
		total int
		want  string
	}{{3*folderOverhead + 20<<10, "a b c d"}, {2*folderOverhead + 20<<10, "b c d"}} {
		bounds{total: c.total, file: 10 << 10}.prune(filepath.Dir(live.Dir))
		folders, err := List(root, 7)
		must(t, err)
		var left []string
		for _, f := range folders {
			if hostsIn(t, f, Window{})[0] == "first" {
				left = append(left, f.Name)
			}
		}
		if strings.Join(left, " ") != c.want {
			t.Errorf("within %d bytes, %q are left", c.total, left)
		}
	}
}

// BenchmarkFoldAFlood folds a full file of short, distinct lookups, which has the most lines.
func BenchmarkFoldAFlood(b *testing.B) {
	s := store{folder: Guard{Cgroup: "a"}.In(b.TempDir())}
	must(b, s.folder.make())
	text := []byte(header)
	for i := 0; len(text) < quotas[event.KindDecision]; i++ {
		text = appendLine(text, event.Event{Time: time.Now(), Cgroup: "agent.slice", Proto: policy.DNS, Host: strconv.Itoa(i) + ".test", Comm: "curl"})
	}
	b.ReportAllocs()
	for b.Loop() {
		must(b, os.WriteFile(s.path(), text, 0o600))
		must(b, s.shrink(quotas[event.KindDecision]/2))
	}
}
