package container

import (
	"fmt"
	"strings"
)

// RawSocketWarning words the result of WithRawSockets.
func RawSocketWarning(names []string) string {
	const shown = 10
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return "with CAP_NET_RAW or CAP_NET_ADMIN, these can send packets that the guard never sees: " + list +
		"; start containers with --cap-drop=NET_RAW, and programs through `egressd run`"
}
