package shellhosts

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	"github.com/egressd/egressd/policy"
)

const sshPort = "22"

var (
	sshGrammar = grammar{short: "BbcDEeFIiJLlmOoPpQRSWw"}
	// copyGrammars differ where one letter is a switch for scp and takes a value for sftp.
	copyGrammars = map[string]grammar{"scp": {short: "cDFiJloPSX"}, "sftp": {short: "BbcDFiJloPRSsX"}}
)

// route is what ssh's options say about the way to a host. As in ssh, the first value wins.
type route struct{ host, port, command word }

func (f *finder) ssh(args []word) {
	options, rest := sshGrammar.leading(args)
	if len(rest) == 0 {
		return
	}
	more, _ := sshGrammar.leading(rest[1:]) // the remainder runs on the other machine
	f.destination(rest[0], withoutUser(rest[0].text), f.route(append(options, more...), "p"))
}

func (f *finder) copyOverSSH(program string, args []word) {
	options, operands := copyGrammars[program].all(args)
	r := f.route(options, "P")
	for i, w := range operands {
		host, isRemote := remoteHost(w.text)
		switch {
		case isRemote:
			f.destination(w, host, r)
		case program == "sftp" && i == 0:
			f.destination(w, withoutUser(w.text), r)
		case strings.HasPrefix(w.text, expansion):
			f.giveUp(w)
		}
	}
}

// route also reports the jump hosts that it meets.
func (f *finder) route(options []option, portFlag string) route {
	var r route
	for _, o := range options {
		if o.name == "o" {
			text := strings.TrimSpace(o.value.text)
			end := max(strings.IndexAny(text, "= \t"), 0)
			o = option{strings.ToLower(text[:end]), o.value.with(strings.TrimLeft(text[end:], "= \t"))}
		}
		switch o.name {
		case portFlag, "port":
			r.port = cmp.Or(r.port, o.value)
		case "hostname":
			r.host = cmp.Or(r.host, o.value)
		case "proxycommand":
			r.command = cmp.Or(r.command, o.value)
		case "F":
			if o.value.text != "none" {
				f.hostsIn(o.value)
			}
		case "J", "proxyjump":
			f.jumps(o.value)
		}
	}
	return r
}

func (f *finder) jumps(w word) {
	for hop := range strings.SplitSeq(w.text, ",") {
		if _, authority := splitURL(hop); hop != "none" {
			f.add(w, withPort(authority, sshPort))
		}
	}
}

func (f *finder) destination(w word, host string, r route) {
	port := r.port.text
	if scheme, authority := splitURL(w.text); scheme != "" {
		host = authority
		if name, own, err := net.SplitHostPort(authority); err == nil {
			host, port = name, cmp.Or(port, own)
		}
	}
	host, port = cmp.Or(r.host.text, host), cmp.Or(port, sshPort)
	f.claimed[w.node] = true
	for _, part := range []word{r.host, r.port} {
		if strings.Contains(part.text, expansion) {
			w = part // the one to blame
		}
	}
	f.hostPort(w, "tcp", host, port)
	// Once is enough to find the proxy, and keeps the work in step with the line's length.
	if r.command.text != "" && !f.claimed[r.command.node] {
		tokens := strings.NewReplacer("%h", fmt.Sprintf("%.*s", policy.MaxNameLength, host), "%p", fmt.Sprintf("%.5s", port))
		f.evaluate(r.command.with(tokens.Replace(r.command.text)))
	}
}

// remoteHost reads [user@]host:path, which has a colon before any slash.
func remoteHost(text string) (host string, isRemote bool) {
	head, _, _ := strings.Cut(text, "/")
	colon := strings.IndexByte(head, ':')
	if bracket := strings.IndexByte(head, '['); bracket >= 0 && bracket < colon {
		colon = strings.Index(head, "]:") + 1
	}
	if colon <= 0 {
		return "", false
	}
	return withoutUser(head[:colon]), true
}
