package advice

import (
	"path"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/event"
)

// socketServices are the only holders of a Unix socket for which an exemption is advised, each
// with what it gives the agent. Any other service might run commands on request, as tmux does.
var socketServices = []struct {
	holders string // programs
	files   string // patterns for the socket's file name, for when systemd holds it
	gives   string
}{
	{"postgres postmaster pgbouncer", ".s.PGSQL.*", "a local database"},
	{"mysqld mariadbd", "mysqld.sock mysql.sock", "a local database"},
	{"redis-server valkey-server memcached mongod", "redis*.sock mongodb-*.sock", "a local database"},
	{"ssh-agent", "", "the agent could then sign with those ssh keys"},
	{"gpg-agent", "S.gpg-agent S.gpg-agent.ssh", "the agent could then use those keys, and have gpg-agent start pinentry outside the guard"},
	{"sssd_nss", "", "the machine's directory of users"},
}

// isHolderUnknown is true of systemd too, which holds sockets on behalf of other services.
func isHolderUnknown(e event.Event) bool { return e.Holder == "" || e.Holder == "systemd" }

// socketService says what exempting e's socket would give the agent, or "" if that is not known.
func socketService(e event.Event) string {
	matches := func(pattern string) bool {
		is, _ := path.Match(pattern, path.Base(e.Host))
		return is
	}
	for _, service := range socketServices {
		if slices.Contains(strings.Fields(service.holders), e.Holder) ||
			isHolderUnknown(e) && slices.ContainsFunc(strings.Fields(service.files), matches) {
			return service.gives
		}
	}
	return ""
}
