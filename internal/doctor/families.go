//go:build linux

package doctor

import (
	"os"
	"strings"

	"github.com/egressd/egressd/loader"
)

// unseenFamilies are socket families that any user can send to another machine with, past the hooks.
var unseenFamilies = []struct{ name, protocol, module string }{
	{"vsock", "AF_VSOCK", "vsock"}, {"L2TP", "PPPOL2TP", "l2tp_ppp"}, {"RDS", "RDS", "rds"}, {"TIPC", "TIPC", "tipc"},
}

// socketFamilies reads lists, because trying a family would load its module.
func (r *report) socketFamilies() {
	loaded, _ := os.ReadFile("/proc/net/protocols")
	aliases, _ := os.ReadFile("/lib/modules/" + loader.KernelRelease() + "/modules.alias")
	loadable := map[string]bool{}
	for line := range strings.Lines(string(aliases)) {
		if words := strings.Fields(line); len(words) == 3 && strings.HasPrefix(words[1], "net-pf-") {
			loadable[words[2]] = true
		}
	}
	var open []string
	for _, family := range unseenFamilies {
		if loadable[family.module] || strings.Contains(string(loaded), "\n"+family.protocol+" ") {
			open = append(open, family.name)
		}
	}
	if open == nil {
		r.add("families", OK, "no socket family here is known to reach other machines past the hooks", "")
		return
	}
	r.add("families", Warn, "a process that `egressd run` did not start can reach other machines through "+strings.Join(open, ", "),
		"start the agent with `egressd run`, or give its service RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK")
}
