package shellhosts

import (
	"cmp"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/egressd/egressd/policy"
)

// socksPort is also where curl and git look for a proxy of any other kind but HTTPS.
const socksPort = "1080"

// maxShared bounds a host, port or scheme that one argument lends to many others.
const maxShared = 4 * policy.MaxNameLength

// schemePorts adds to the schemes whose port policy.ParseTarget knows.
var schemePorts = map[string]string{
	"ftps": "990", "rsync": "873", "telnet": "23", "smtp": "25", "smtps": "465", "ldap": "389", "ldaps": "636",
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "redis": "6379", "mongodb": "27017",
	"socks4": socksPort, "socks4a": socksPort, "socks5": socksPort, "socks5h": socksPort,
}

// In running text, a URL's host ends at punctuation that its credentials and path may hold.
var (
	urlPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`((?:\pL[\pL\d+]*|` + expansion + `)://(?:[^\s/?#"]*@)?(?:\[[^\s\]/]*\])?[^\s/?#"'<>,;|()\]` + "`" + `]*)[^\s"'<>,|]*`)
	})
	devicePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^/dev/(tcp|udp)/([^/]+)/([^/]+)$`) })
)

// search finds the URLs in any text, and bash's /dev/tcp.
func (f *finder) search(w word) {
	if match := devicePattern().FindStringSubmatch(w.text); match != nil {
		f.hostPort(w, match[1], match[2], match[3])
	}
	for _, match := range urlPattern().FindAllStringSubmatch(w.text, -1) {
		if socket, found := strings.CutPrefix(match[0], "unix://"); found {
			f.add(w, "unix:"+socket)
		} else {
			f.url(w.with(match[1]), "")
		}
	}
}

// url adds a URL whose scheme may be left out.
func (f *finder) url(w word, defaultScheme string) {
	scheme, authority := splitURL(w.text)
	scheme = cmp.Or(scheme, defaultScheme)
	if scheme != "file" && authority != "" {
		f.add(w, scheme+"://"+withPort(authority, schemePorts[scheme]))
	}
}

func (f *finder) proxy(w word) {
	scheme, authority := splitURL(w.text)
	port := socksPort
	if scheme == "https" {
		port = "443"
	}
	if authority != "" {
		f.add(w, withPort(authority, port))
	}
}

// splitURL drops the credentials and all that follows the port.
func splitURL(text string) (scheme, authority string) {
	scheme, authority, found := strings.Cut(text, "://")
	if !found || strings.ContainsAny(scheme, "/?#") {
		scheme, authority = "", text
	}
	if end := strings.IndexAny(authority, "/?#"); end >= 0 {
		authority = authority[:end]
	}
	if !strings.Contains(authority, `\`) { // left whole for ParseTarget to refuse as ambiguous
		authority = withoutUser(authority)
	}
	return strings.ToLower(scheme), authority
}

func withoutUser(text string) string { return text[strings.LastIndexByte(text, '@')+1:] }

func withPort(authority, port string) string {
	if _, _, err := net.SplitHostPort(authority); err == nil || port == "" {
		return authority
	}
	return joinHostPort(authority, port)
}

func joinHostPort(host, port string) string { return net.JoinHostPort(strings.Trim(host, "[]"), port) }

var servicePorts = map[string]int{"ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "domain": 53, "http": 80, "https": 443}

func (f *finder) hostPort(w word, transport, host, port string) {
	if number, named := servicePorts[port]; named {
		port = strconv.Itoa(number)
	}
	if len(host)+len(port) > maxShared {
		f.giveUp(w)
		return
	}
	target := joinHostPort(host, port)
	if transport == "udp" {
		target = "udp://" + target
	}
	f.add(w, target)
}

// add reports target, or else the word that it came from.
func (f *finder) add(w word, target string) {
	if _, err := policy.ParseTarget(target); err != nil || strings.Contains(target, expansion) {
		f.giveUp(w)
		return
	}
	f.claimed[w.node] = true
	f.targets.add(target)
}

// hostsIn gives up on a file from which a program takes its hosts. wget also takes a URL for one.
func (f *finder) hostsIn(file word) {
	name := file.text
	if scheme, authority := splitURL(name); scheme != "" {
		name = scheme + "://" + authority
	} else if name == "-" {
		name = "standard input"
	}
	if name != "/dev/null" {
		f.unknown.add("the content of " + word{source: name}.shown())
	}
}

func (f *finder) giveUp(w word) {
	f.claimed[w.node] = true
	f.unknown.add(w.shown())
}
