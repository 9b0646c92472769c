package relay

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/policy"
)

const benchServer, benchSquid, benchSquids = "127.0.0.1:8000", "127.0.0.1:3128", "127.0.0.1:3129"

const serverConfig = `
global
  nbthread 1
  maxconn 1000
frontend site
  mode http
  timeout client 1m
  bind ` + benchServer + `
  http-request return status 200 content-type text/plain string hello
`

// Squid checks the same thing, keeps its server connections open, and neither logs nor caches.
const squidConfig = `
http_port %s accel
workers %d
cache_peer 127.0.0.1 parent 8000 0 originserver no-query no-digest no-netdb-exchange
acl listed dstdomain -n good.test
http_access allow listed
never_direct allow all
` + quietSquid

// BenchmarkAgainstSquid has wrk fetch a small page from HAProxy directly, through the relay and
// through Squid in turn, one round an iteration. It reports median rates, and the processor time
// that each intermediary spent on a request.
func BenchmarkAgainstSquid(b *testing.B) {
	startDaemon(b, benchServer, serverConfig, "haproxy", "-db", "-f")
	for _, dir := range []string{"/run/squid", "/dev/shm"} { // where Squid's workers meet
		must(b, os.MkdirAll(dir, 0o755))
		must(b, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
	squid := startDaemon(b, benchSquid, fmt.Sprintf(squidConfig, benchSquid, 1), "squid", "-N", "-f")
	startDaemon(b, benchSquids, fmt.Sprintf(squidConfig, benchSquids, runtime.NumCPU()), "squid", "--foreground", "-n", "workers", "-f")
	routes := []struct {
		name, address string
		pid           int
	}{
		{"direct", benchServer, 0}, {"relay", startRelay(b, benchServer), os.Getpid()},
		{"squid", benchSquid, squid}, {"squid-workers", benchSquids, 0},
	}

	for _, connection := range []string{"keep-alive", "close"} {
		b.Run(connection, func(b *testing.B) {
			samples := map[string][]float64{}
			for b.Loop() {
				for _, route := range routes {
					before := processorTime(route.pid)
					requests, rate := runWrk(b, route.address, connection)
					samples[route.name+"-req/s"] = append(samples[route.name+"-req/s"], rate)
					if spent := processorTime(route.pid) - before; spent > 0 && requests > 0 {
						samples[route.name+"-µs/req"] = append(samples[route.name+"-µs/req"], float64(spent.Microseconds())/requests)
					}
				}
			}
			for unit, values := range samples {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], unit)
				b.Logf("%s: %.0f to %.0f", unit, values[0], values[len(values)-1])
			}
		})
	}
}

// BenchmarkDownload sends one response of a MiB an iteration.
func BenchmarkDownload(b *testing.B) {
	back := listen(b)
	defer back.Close()
	client, err := net.Dial("tcp", startRelay(b, back.Addr().String()))
	must(b, err)
	defer client.Close()
	_, err = io.WriteString(client, get)
	must(b, err)
	server, err := back.Accept()
	must(b, err)
	defer server.Close()
	go func() {
		_, err := io.WriteString(server, endless)
		for block := make([]byte, 1<<20); err == nil; {
			_, err = server.Write(block)
		}
	}()
	block := make([]byte, 1<<20)
	b.SetBytes(int64(len(block)))
	for b.Loop() {
		_, err := io.ReadFull(client, block)
		must(b, err)
	}
}

func startRelay(b *testing.B, server string) (address string) {
	front, relay, dest := listen(b), &Relay{}, netip.MustParseAddrPort(server)
	dialer := net.Dialer{KeepAlive: -1}
	go serveAll(front, relay, Origin{
		Dest:  dest,
		Dial:  func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", server) },
		Judge: func(context.Context, Request) policy.Decision { return policy.Decision{Verdict: policy.Allow} },
	})
	b.Cleanup(func() {
		front.Close()
		relay.Close()
	})
	return front.Addr().String()
}

var wrkResult = regexp.MustCompile(`(?s)(\d+) requests in.*Requests/sec: +([\d.]+)`)

func runWrk(b *testing.B, address, connection string) (requests, rate float64) {
	output, err := exec.Command("wrk", "-t1", "-c50", "-d1s", "-H", "Host: good.test",
		"-H", "Connection: "+connection, "http://"+address+"/").CombinedOutput()
	match := wrkResult.FindStringSubmatch(string(output))
	if err != nil || match == nil || strings.Contains(string(output), "Non-2xx") {
		b.Fatalf("wrk: %v\n%s", err, output)
	}
	requests, _ = strconv.ParseFloat(match[1], 64)
	rate, _ = strconv.ParseFloat(match[2], 64)
	return requests, rate
}

// processorTime adds up a process's threads. It is zero if there is no such process.
func processorTime(pid int) (total time.Duration) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, file := range files {
		var running time.Duration
		text, _ := os.ReadFile(file)
		_, _ = fmt.Sscan(string(text), &running)
		total += running
	}
	return total
}
