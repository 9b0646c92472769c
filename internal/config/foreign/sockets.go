package foreign

import (
	"regexp"

	"github.com/egressd/egressd/internal/config/document"
)

// actingSocket matches the sockets of services that act for their clients, and the folders that
// hold them. It goes by names, as the file may be meant for another machine or system.
var actingSocket = regexp.MustCompile(`(?i)\b(docker|containerd|podman|crio|buildkitd?|colima|orbstack|lxd|incus|libvirt|snapd|systemd|dbus|tmux)\b|` +
	`/bus$|^(/private)?(/var)?(/run(/user(/\d+)?)?)?/?\**$`)

// reviewSockets remarks on the Unix sockets that lead out of a tool's sandbox: all is its switch
// for every socket, and each of lists is a list of paths, or a table of their verdicts.
func (l *List) reviewSockets(f *File, all *document.Node, lists ...*document.Node) {
	if all.IsTrue() {
		l.warn(f.at(all), "%s opens every Unix socket, and a service such as Docker reaches any host for its clients; set it to false", all.Key)
	}
	judge := func(node *document.Node, path string) {
		if path != "" && actingSocket.MatchString(path) {
			l.warn(f.at(node), "%.80q opens a service that acts outside the sandbox, and so reaches any host; remove it", path)
		}
	}
	for _, list := range lists {
		for _, item := range list.Items() {
			judge(item, item.Word())
		}
		for _, member := range list.Members() {
			if member.Word() == "allow" {
				judge(member, member.Key)
			}
		}
	}
}
