package lab

import (
	"fmt"
	"os"
	"strconv"
)

// SetMTU sets the size of packets between host and world. Below 1280 there is no IPv6.
func (l *Lab) SetMTU(mtu int) {
	l.t.Helper()
	l.Outside.Run("ip", "link", "set", "eth0", "mtu", strconv.Itoa(mtu)).OK()
	l.World.Run("ip", "link", "set", "uplink", "mtu", strconv.Itoa(mtu)).OK()
}

// DisableOffload makes the host's TCP cut its own segments. Otherwise the hooks
// see one large packet whatever the MTU is.
func (l *Lab) DisableOffload() {
	l.t.Helper()
	l.Outside.Run("ip", "link", "set", "eth0", "gso_max_segs", "1").OK()
}

// Lose makes the world drop the first of every n TCP segments of over 100 bytes
// that come to port. It returns a function that says whether any were dropped.
func (w *World) Lose(port, n int) (lostAny func() bool) {
	w.lab.t.Helper()
	w.Run("nft", fmt.Sprintf(`add table inet loss
		add chain inet loss input { type filter hook input priority 0; }
		add set inet loss victims { type inet_service; flags dynamic; }
		add rule inet loss input tcp dport %d meta length > 100 numgen inc mod %d == 0 add @victims { tcp dport } drop`,
		port, n)).OK()
	return func() bool {
		return w.Run("nft", fmt.Sprintf("get element inet loss victims { %d }", port)).Status == 0
	}
}

// Sysctl sets one of the host's network settings, such as "ipv4/ping_group_range", until the lab ends.
func (l *Lab) Sysctl(name, value string) {
	l.t.Helper()
	before, err := os.ReadFile(netSettings + name)
	l.must(err)
	l.must(sysctl(name, value))
	l.t.Cleanup(func() { l.must(sysctl(name, string(before))) })
}

// Sysctl sets one of the world's network settings.
func (w *World) Sysctl(name, value string) {
	w.lab.t.Helper()
	w.lab.must(w.Do(func() error { return sysctl(name, value) }))
}

const netSettings = "/proc/sys/net/"

func sysctl(name, value string) error {
	return os.WriteFile(netSettings+name, []byte(value), 0)
}
