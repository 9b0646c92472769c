package shellhosts

import (
	"cmp"
	"regexp"
	"strings"
	"sync"
)

var curlGrammar = grammar{"AbcCdDeEFHKmoPQrtTuUwxXyYz", " abstract-unix-socket alt-svc aws-sigv4 cacert capath cert " +
	"cert-type ciphers config connect-timeout connect-to continue-at cookie cookie-jar create-file-mode crlfile curves " +
	"data data-ascii data-binary data-raw data-urlencode delegation dns-interface dns-ipv4-addr dns-ipv6-addr " +
	"dns-servers doh-url dump-header ech egd-file engine etag-compare etag-save expect100-timeout form form-string " +
	"ftp-account ftp-alternative-to-user ftp-method ftp-port ftp-ssl-ccc-mode happy-eyeballs-timeout-ms header help " +
	"hostpubmd5 hostpubsha256 hsts interface json keepalive-time key key-type krb libcurl limit-rate local-port " +
	"login-options mail-auth mail-from mail-rcpt max-filesize max-redirs max-time netrc-file noproxy oauth2-bearer " +
	"output output-dir parallel-max pass pinnedpubkey preproxy proto proto-default proto-redir proxy proxy-cacert " +
	"proxy-capath proxy-cert proxy-cert-type proxy-ciphers proxy-crlfile proxy-header proxy-key proxy-key-type " +
	"proxy-pass proxy-pinnedpubkey proxy-service-name proxy-tls13-ciphers proxy-tlsauthtype proxy-tlspassword " +
	"proxy-tlsuser proxy-user proxy1.0 pubkey quote random-file range rate referer request request-target resolve " +
	"retry retry-delay retry-max-time sasl-authzid service-name socks4 socks4a socks5 socks5-gssapi-service " +
	"socks5-hostname speed-limit speed-time stderr telnet-option tftp-blksize time-cond tls-max tls13-ciphers " +
	"tlsauthtype tlspassword tlsuser trace trace-ascii trace-config unix-socket upload-file url url-query user " +
	"user-agent variable write-out "}

var wgetGrammar = grammar{"aABDeiIlnoOPQRtTUwX", " accept accept-regex append-output base bind-address body-data " +
	"body-file ca-certificate ca-directory certificate certificate-type ciphers compression config connect-timeout " +
	"crl-file cut-dirs default-page directory-prefix dns-timeout domains exclude-directories exclude-domains execute " +
	"follow-tags ftp-password ftp-user header http-password http-user ignore-tags include-directories input-file " +
	"level limit-rate load-cookies local-encoding method output-document output-file password pinnedpubkey post-data " +
	"post-file prefer-family private-key private-key-type progress proxy-password proxy-user quota read-timeout " +
	"referer regex-type reject reject-regex rejected-log remote-encoding retry-on-http-error save-cookies " +
	"secure-protocol start-pos timeout tries use-askpass user user-agent wait waitretry warc-dedup warc-file " +
	"warc-header warc-max-size warc-tempdir "}

func (f *finder) curl(args []word) {
	options, urls := curlGrammar.all(args)
	scheme := "http"
	for _, o := range options {
		switch o.name {
		case "url":
			if file, found := strings.CutPrefix(o.value.text, "@"); found {
				f.hostsIn(o.value.with(file))
			} else {
				urls = append(urls, o.value)
			}
		case "K", "config":
			f.hostsIn(o.value)
		case "proto-default":
			scheme = o.value.text[:min(len(o.value.text), maxShared)]
		case "x", "proxy", "preproxy", "proxy1.0", "socks4", "socks4a", "socks5", "socks5-hostname":
			f.proxy(o.value)
		case "resolve":
			f.curlResolve(o.value)
		case "connect-to":
			f.curlConnectTo(o.value)
		}
	}
	if socket, found := first(options, "unix-socket"); found {
		f.add(socket, "unix:"+socket.text)
		for _, url := range urls {
			f.claimed[url.node] = true // its host is only a header
		}
		return
	}
	for _, url := range urls {
		f.url(url, scheme)
	}
}

// curlResolve reads HOST:PORT:ADDRESS[,ADDRESS...].
func (f *finder) curlResolve(w word) {
	fields := strings.SplitN(w.text, ":", 3)
	if len(fields) < 3 {
		f.giveUp(w)
		return
	}
	for address := range strings.SplitSeq(fields[2], ",") {
		f.hostPort(w, "tcp", address, fields[1])
	}
}

var connectToPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\[.*?\]|[^:]*):([^:]*):(\[.*?\]|[^:]*):([^:]*)$`)
})

// curlConnectTo reads HOST:PORT:NEWHOST:NEWPORT, where an empty new part keeps the old one.
func (f *finder) curlConnectTo(w word) {
	match := connectToPattern().FindStringSubmatch(w.text)
	if match == nil {
		f.giveUp(w)
		return
	}
	f.hostPort(w, "tcp", cmp.Or(match[3], match[1]), cmp.Or(match[4], match[2], expansion))
}

func (f *finder) wget(args []word) {
	options, urls := wgetGrammar.all(args)
	for _, o := range options {
		switch o.name {
		case "e", "execute":
			f.assignment(o.value)
		case "i", "input-file", "config":
			f.hostsIn(o.value)
		}
	}
	for _, url := range urls {
		f.url(url, "http")
	}
}
