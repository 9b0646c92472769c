package foreign

import (
	"regexp"
	"strings"

	"github.com/egressd/egressd/policy"
)

var (
	squidAccess   = regexp.MustCompile(`(?m)^[ \t]*http_access[ \t]+(allow|deny)\b`)
	squidListFile = regexp.MustCompile(`(?m)^[ \t]*acl[ \t]+(\S+)[ \t]+(?:dstdomain|ssl::server_name)(?:[ \t]+-\S+)*[ \t]+["']([^"'\r\n]+)["']`)
)

// refuseSquidConf refuses Squid's main file, whose lists may allow or deny, and points to the files that it names.
func (l *List) refuseSquidConf(f *File) bool {
	if !strings.Contains(f.Text, "acl") {
		return false
	}
	const mostNamed = 20
	named := squidListFile.FindAllStringSubmatchIndex(f.Text, mostNamed)
	at := func(offset int) policy.Source {
		return policy.Source{File: f.Path, Line: 1 + strings.Count(f.Text[:offset], "\n")}
	}
	for _, m := range named {
		l.fail(at(m[0]), "this is a squid.conf, and the hosts of %.80q are in %.200q; if http_access allows them, name that file, with --format squid",
			f.Text[m[2]:m[3]], f.Text[m[4]:m[5]])
	}
	access := squidAccess.FindStringIndex(f.Text)
	if named == nil && access != nil {
		l.fail(at(access[0]), "this is a squid.conf; copy the hosts of each dstdomain that it allows to a file, and name that, with --format squid")
	}
	return named != nil || access != nil
}
