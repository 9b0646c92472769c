//go:build guest

package guest

import (
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// BenchmarkOutsiders gives what a guard elsewhere costs a process three cgroups deep. In a guest that
// `make bench-guests` boots, a nanosecond is one instruction.
func BenchmarkOutsiders(b *testing.B) {
	const own, guarded = "/sys/fs/cgroup/a/b/c", "/sys/fs/cgroup/guarded"
	check(os.MkdirAll(own, 0o755))
	check(os.WriteFile(own+"/cgroup.procs", []byte(strconv.Itoa(os.Getpid())), 0))
	open := func(family, kind int) int { return must(unix.Socket(family, kind, 0)) }
	streams, datagrams := &unix.SockaddrUnix{Name: "/tmp/streams"}, &unix.SockaddrUnix{Name: "/tmp/datagrams"}
	listener, receiver := open(unix.AF_UNIX, unix.SOCK_STREAM), open(unix.AF_UNIX, unix.SOCK_DGRAM)
	connected, loose, inet := open(unix.AF_UNIX, unix.SOCK_DGRAM), open(unix.AF_UNIX, unix.SOCK_DGRAM), open(unix.AF_INET, unix.SOCK_STREAM)
	check(unix.Bind(listener, streams))
	check(unix.Listen(listener, 1))
	check(unix.Bind(receiver, datagrams))
	check(unix.Connect(connected, datagrams))
	data := make([]byte, 64)
	calls := []struct {
		name string
		call func()
	}{
		{"socket", func() { unix.Close(open(unix.AF_INET, unix.SOCK_STREAM)) }},
		{"setsockopt", func() { check(unix.SetsockoptInt(inet, unix.SOL_TCP, unix.TCP_NODELAY, 1)) }},
		{"unix-connection", func() {
			client := open(unix.AF_UNIX, unix.SOCK_STREAM)
			check(unix.Connect(client, streams))
			server, _, _ := unix.Accept(listener)
			unix.Close(client)
			unix.Close(server)
		}},
		{"unix-send", func() { must(unix.Write(connected, data)); must(unix.Read(receiver, data)) }},
		{"unix-sendto", func() { check(unix.Sendto(loose, data, 0, datagrams)); must(unix.Read(receiver, data)) }},
		{"stat", func() { check(unix.Stat("/tmp/streams", new(unix.Stat_t))) }},
	}
	measure := func(state string) {
		for _, c := range calls {
			b.Run(c.name+"/"+state, func(b *testing.B) {
				// The quickest batch is one that no interrupt or deferred work has joined.
				const batch = 20
				best := time.Hour
				for b.Loop() {
					start := time.Now()
					for range batch {
						c.call()
					}
					best = min(best, time.Since(start))
				}
				b.ReportMetric(float64(best)/batch, "ns/op")
			})
		}
	}
	measure("no-guard")
	egressd(b, "attach", "--seal", "--cgroup", guarded)
	defer egressd(b, "detach", "--cgroup", guarded)
	measure("guard")
}
