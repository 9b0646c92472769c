package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

// daemonProcesses counts the lab's `egressd attach` processes, and its zombies.
func daemonProcesses(l *lab.Lab, main *lab.Process) int {
	count := 0
	for line := range strings.Lines(l.Outside.Run("ps", "-eo", "pid=,ppid=,comm=").OK().Stdout) {
		var pid, parent int
		var comm string
		_, _ = fmt.Sscan(line, &pid, &parent, &comm)
		if pid == main.PID || parent == main.PID {
			count++
		}
	}
	return count
}

// keepLookingUp asks for new names and known ones, with no second try, as fast as they are answered.
func keepLookingUp(t *testing.T, l *lab.Lab, agent *lab.Cgroup) (stop func() error) {
	site := l.World.Site("www.wild.test")
	conn, count := &dns.Conn{Conn: connect(t, agent, "udp", "192.0.2.53:53")}, 0
	return keepTrying(func() error {
		name := "www.wild.test"
		if count++; count%2 == 0 {
			name = fmt.Sprintf("n%d.wild.test", count)
			l.World.DNS.Set(name, site.V4)
		}
		client := dns.Client{Timeout: lab.Patience}
		reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA), conn)
		if err == nil && len(reply.Answer) == 0 && !reply.Truncated {
			err = fmt.Errorf("%s got %v", name, reply)
		}
		return err
	})
}

func openStream(t *testing.T, agent *lab.Cgroup, url string) io.ReadCloser {
	t.Helper()
	response, err := (&http.Client{Transport: &http.Transport{DialContext: agent.Dialer().DialContext}}).Get(url)
	must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response.Body
}

func TestTwelveUpgradesFailNoLookupAndLeaveOneProcess(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	guard := l.Attach(allow("listed.test", "*.wild.test"), "--metrics", "127.0.0.1:9464")
	stopLookups := keepLookingUp(t, l, guard.Cgroup)
	var streams []io.ReadCloser
	for range 12 {
		streams = append(streams, openStream(t, guard.Cgroup, "http://listed.test/stream"))
		l.Egressd("upgrade").OK()
	}
	for _, stream := range streams {
		_, err := io.CopyN(io.Discard, stream, 2000)
		must(t, err)
		stream.Close()
	}
	l.Eventually("the first process to serve alone", func() bool {
		var status struct{ Daemon struct{ PID int } }
		_ = json.Unmarshal([]byte(guard.Control("status", "--json").Stdout), &status)
		return status.Daemon.PID == guard.Daemon.PID && daemonProcesses(l, guard.Daemon) == 1
	})
	must(t, stopLookups())
	l.Eventually("the metrics", func() bool { return curl(l.Outside, "http://127.0.0.1:9464/metrics").Status == 0 })
	guard.Daemon.Stop(syscall.SIGTERM).OK()
}

func TestAPauseEndsOnTheStreamsOfAnUpgradedDaemon(t *testing.T) {
	l := lab.New(t)
	l.World.Site("unlisted.test")
	guard := l.Attach("")
	guard.Control("pause", "1h").OK()
	guard.Control("allow", "unlisted.test", "--for", "1h").OK()
	stream := openStream(t, guard.Cgroup, "http://unlisted.test/stream")
	l.Egressd("upgrade").OK()
	guard.Control("forget", "unlisted.test").OK()
	guard.Control("pause", "300ms").OK()
	_, err := io.Copy(io.Discard, stream)
	wantEnded(t, err)
}

func TestDetachAndKillReachEveryProcessOfAnUpgrade(t *testing.T) {
	for _, ending := range []string{"detach", "kill"} {
		t.Run(ending, func(t *testing.T) {
			l := lab.New(t)
			l.World.Site("listed.test")
			guard := l.Attach(allow("listed.test"))
			stream := openStream(t, guard.Cgroup, "http://listed.test/stream")
			l.Egressd("upgrade").OK()
			if ending == "detach" {
				guard.Control("detach").OK()
				guard.Daemon.Wait().OK()
			} else {
				guard.Daemon.Stop(syscall.SIGKILL)
			}
			_, err := io.Copy(io.Discard, stream)
			wantEnded(t, err)
			l.Eventually("every daemon to end", func() bool { return guard.Control("status").Status == 1 })
		})
	}
}

func TestTheDaemonServesOnIfItsSuccessorFails(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test", "brief.test")
	installed := lab.Dir + "/egressd"
	l.Outside.Run("cp", lab.Binary(), installed).OK()
	daemon := l.Outside.Start(installed, "attach", "--cgroup", "agent.slice", "--allow", "listed.test", "--allow", "*.wild.test")
	daemon.Await("guarding")
	agent := l.Cgroup("agent.slice")
	l.Egressd("allow", "brief.test", "--for", "1h").OK()
	stream, stopLookups := openStream(t, agent, "http://listed.test/stream"), keepLookingUp(t, l, agent)

	for _, broken := range []string{"#!/bin/sh\nexit 1\n", "#!/bin/sh\nexit 0\n", "not a program"} {
		must(t, os.Remove(installed))
		must(t, os.WriteFile(installed, []byte(broken), 0o755))
		l.Egressd("upgrade").Exits(2).Says("stays as it is")
	}

	// This successor takes the listeners, and then dies.
	sockets, _ := filepath.Glob("/run/egressd/*/handover.sock")
	successor, err := net.Dial("unixpacket", sockets[0])
	must(t, err)
	must(t, successor.SetDeadline(time.Now().Add(lab.Patience)))
	message := []byte("t")
	for _, err = successor.Write(message); message[0] != 'e'; _, err = successor.Read(message) {
		must(t, err)
	}
	successor.Close()

	l.Egressd("status").OK().Says(fmt.Sprint("pid ", daemon.PID), "brief.test")
	curl(agent, "https://listed.test", "http://brief.test").OK()
	must(t, stopLookups())
	_, err = io.CopyN(io.Discard, stream, 2000)
	must(t, err)
	l.Egressd("forget", "listed.test").OK()
	_, err = io.Copy(io.Discard, stream)
	wantEnded(t, err)
}
