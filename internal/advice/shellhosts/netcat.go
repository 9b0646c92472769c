package shellhosts

import (
	"cmp"
	"strings"
)

// netcatGrammar joins the options of OpenBSD's nc, the traditional one, and ncat.
var netcatGrammar = grammar{"ceGgIiMmOoPpqsTVWwXx", " exec idle-timeout output proxy proxy-auth proxy-type sh-exec source source-port wait "}

func (f *finder) netcat(args []word) {
	options, operands := netcatGrammar.all(args)
	if len(operands) == 0 || has(options, "l", "listen") {
		return
	}
	host := operands[0]
	if has(options, "U", "unixsock") {
		f.add(host, "unix:"+host.text)
		return
	}
	f.netcatProxy(options)
	transport := "tcp"
	if has(options, "u", "udp") {
		transport = "udp"
	}
	if len(operands) == 1 || strings.Contains(host.text, expansion) {
		f.giveUp(host)
		return
	}
	for _, ports := range operands[1:] {
		for port := range strings.SplitSeq(ports.text, "-") { // a range is given by its ends
			f.hostPort(ports.blaming(host), transport, host.text, cmp.Or(port, expansion))
		}
	}
}

// blaming widens what a message shows of a port to include its host.
func (w word) blaming(host word) word {
	w.source = host.shown() + " " + w.shown()
	return w
}

func (f *finder) netcatProxy(options []option) {
	proxy, found := first(options, "x", "proxy")
	if !found {
		return
	}
	port := socksPort
	if kind, _ := first(options, "X", "proxy-type"); kind.text == "connect" || kind.text == "http" {
		port = "3128"
	}
	f.add(proxy, withPort(proxy.text, port))
}
