package lab_test

import (
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func TestTheMachineIsOutOfSight(t *testing.T) {
	devices, err := net.Interfaces()
	if err != nil || slices.ContainsFunc(devices, func(d net.Interface) bool { return d.Flags&net.FlagUp != 0 && d.Name != "lo" }) {
		t.Errorf("devices: %v, %v", devices, err)
	}
	for _, folder := range []string{"/run", "/sys/fs/bpf", lab.CgroupRoot} {
		entries, err := os.ReadDir(folder)
		if err != nil || slices.ContainsFunc(entries, os.DirEntry.IsDir) {
			t.Errorf("%s holds %v, %v", folder, entries, err)
		}
	}
}

func TestEveryLabKeepsEgressdToItsCgroup(t *testing.T) {
	require := func(when string) {
		if _, err := os.Stat(lab.CgroupOnlyFile); err != nil {
			t.Errorf("%s: %v", when, err)
		}
	}
	require("before a lab")
	t.Run("", func(t *testing.T) {
		l := lab.New(t)
		require("in a lab")
		l.Outside.Run("rm", lab.CgroupOnlyFile).OK()
	})
	require("after a lab that removed it")
}

func TestEachLabStartsAfresh(t *testing.T) {
	for range 2 {
		t.Run("", func(t *testing.T) {
			l := lab.New(t)
			l.Outside.Shell("! ls -d /etc/left || exit 1; test ! -e /run/left; test ! -e /sys/fs/cgroup/left").OK()
			l.Outside.Shell("touch /etc/left /run/left").OK()
			l.Cgroup("left").Start("sleep", "600")
			l.SetLayout(lab.Hybrid)
		})
	}
}

func TestTheWorldServesAndRecords(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("edge.test")
	l.World.DNS.Add("www.test. 60 CNAME edge.test.")
	wire := l.World.Capture()
	for _, family := range []string{"-4", "-6"} {
		for _, url := range []string{"https://www.test/", "http://www.test/"} {
			l.Outside.As(lab.Nobody).Run("curl", "-sS", family, url).OK().Says("hello from www.test")
		}
	}
	if !l.World.Saw("www.test") || !l.World.DNS.Asked("www.test") || !wire.Reached(site.V4) || !wire.Reached(site.V6) {
		t.Errorf("something went unrecorded: %v", l.World.Hits())
	}
	if l.World.Saw("edge.test") || wire.Reached(lab.Private4) {
		t.Error("something was recorded that did not happen")
	}
}

func TestEveryKindOfAddressAnswers(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("site.test")
	l.World.EchoTCP(7)
	for _, addr := range []netip.Addr{site.V4, site.V6, lab.Private4, lab.Private6, lab.LinkLocal4, lab.LinkLocal6} {
		l.Outside.Run("dig", "+short", "@"+addr.String(), "site.test").OK().Says(site.V4.String())
		conn, err := l.Outside.Dial("tcp", lab.At(addr, 7))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := conn.Write([]byte("x")); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSocketsBelongToTheirCgroup(t *testing.T) {
	l := lab.New(t)
	agent := l.Cgroup("agent.slice")
	agent.Listen("tcp", "127.0.0.1:4000")
	l.Outside.Run("ss", "-ltn", "--cgroup", "sport = 4000").OK().Says("cgroup:/agent.slice")
	if _, err := agent.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_UDP); err == nil || !strings.Contains(err.Error(), "not supported") {
		t.Errorf("an impossible socket gave %v", err)
	}
}

func TestLossIsReal(t *testing.T) {
	l := lab.New(t)
	l.World.Site("site.test")
	lostAny := l.World.Lose(443, 3)
	if lostAny() {
		t.Error("a loss before any traffic")
	}
	l.Outside.Run("curl", "-sS", "https://site.test/").OK()
	if !lostAny() {
		t.Error("nothing was lost")
	}
}
