//go:build linux

package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/tests/bench/traffic"
	"github.com/egressd/egressd/tests/lab"
)

// In these rows each contender ends TLS, holds the request to a host, a method and a path, puts
// the token in, and sends it over TLS that it has verified. Only egressd also searches the response
// for the token.
var inspectedRows = []row{
	{"https", "Inspected HTTPS, keep-alive", inspectedRate(traffic.SecurePages, perSecond)},
	{"https-h2", "Inspected HTTPS, streams of HTTP/2", inspectedRate(traffic.MultiplexedPages, perSecond)},
	{"https-connect", "Inspected HTTPS, a connection for each request", inspectedRate(traffic.SecureFreshPages, perSecond)},
	{"https-download", "Inspected HTTPS, download", inspectedRate(traffic.SecureDownload, gigabits)},
	{"https-events", "Inspected HTTPS, delay of a streamed event", measureEvents},
}

const (
	nginx            = "nginx"
	secureServerRole = "secure-server"
)

func inspectedRate(kind traffic.Kind, unit string) func(*bed) result {
	return func(b *bed) result {
		r := b.raceInspected(kind, unit)
		r.aim(r.ratio(egressd, haproxy), atLeast(1))
		r.aim(r.ratio(egressd, nginx), atLeast(1))
		return r
	}
}

func measureEvents(b *bed) result {
	r := b.raceInspected(traffic.SecureEvents, microseconds)
	r.aim(combine("µs added by egressd", r.find(egressd), r.find(unguarded), func(a, b float64) float64 { return a - b }), atMost(1000))
	return r
}

func (b *bed) raceInspected(kind traffic.Kind, unit string) result {
	certificate := b.startSecureServer()
	direct := siteJob(kind, traffic.SecurePort, 150*time.Millisecond)
	direct.Token = traffic.Token
	through := func(name string, start func(certificate string) netip.AddrPort) contender {
		at := sync.OnceValue(func() netip.AddrPort { return start(certificate) })
		return contender{name: name, measure: func() float64 {
			job := direct
			job.To, job.Token = at(), "placeholder"
			return b.client().do(job)
		}}
	}
	placeholder := sync.OnceValue(func() string {
		return regexp.MustCompile(`(?m)^TOKEN=(.*)$`).FindStringSubmatch(b.Egressd("env", "--cgroup", b.agent.Name).OK().Says("TOKEN=").Stdout)[1]
	})
	inspecting := guardedWith(lab.Binary(), fmt.Sprintf("allow = [\"GET https://%s:%d/allowed/\"]\n[secrets.TOKEN]\nhosts = [%[1]q]\nfile = %[3]q\n",
		site, traffic.SecurePort, b.Write("token", traffic.Token)))
	contenders := []contender{through(nginx, b.startNginx), through(haproxy, b.startTerminatingHAProxy), {egressd, inspecting, func() float64 {
		job := direct
		job.Token = placeholder()
		return b.client().do(job)
	}}}
	if kind != traffic.MultiplexedPages { // the server speaks only HTTP/1.1
		contenders = append(contenders, contender{name: unguarded, measure: func() float64 { return b.client().do(direct) }})
	}
	return b.race(unit, 10, contenders...)
}

// startSecureServer returns the PEM file of its certificate and key, which the machine then trusts.
func (b *bed) startSecureServer() (certificateFile string) {
	authority, err := inspect.OpenAuthority(filepath.Join(lab.Dir, "authority.pem"))
	b.must(err)
	leaf, err := authority.ServerConfig().GetCertificate(&tls.ClientHelloInfo{ServerName: site})
	b.must(err)
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	b.must(err)
	b.Write(lab.CAFile, string(authority.Root()))
	certificateFile = b.Write("site.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Certificate[0]}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	b.World.Start("taskset", "-c", strconv.Itoa(serverCPU), b.self, secureServerRole, certificateFile).Await("listening")
	return certificateFile
}

// Both configurations take: where to listen, the certificate, the host, the token, the server, the
// machine's roots, and how many processors to use.
const terminatingHAProxyConfig = `global
  nbthread %[7]d
  maxconn 1000
  ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
  ssl-default-server-ciphersuites TLS_AES_128_GCM_SHA256
listen https
  mode http
  bind %[1]s ssl crt %[2]s alpn h2,http/1.1
  timeout client 1m
  timeout server 1m
  timeout connect 5s
  http-reuse always
  http-request deny unless METH_GET { req.hdr(host),host_only -i %[3]s } { path_beg /allowed/ }
  http-request set-header Authorization "Bearer %[4]s"
  server site %[5]s ssl verify required ca-file %[6]s sni str(%[3]s)
`

const nginxConfig = `daemon off;
pid /run/nginx-bench.pid;
worker_processes %[7]d;
events {}
http {
  access_log off;
  client_body_temp_path /run/nginx-bench; proxy_temp_path /run/nginx-bench; fastcgi_temp_path /run/nginx-bench;
  uwsgi_temp_path /run/nginx-bench; scgi_temp_path /run/nginx-bench;
  keepalive_requests 1000000;
  upstream site { server %[5]s; keepalive 128; keepalive_requests 1000000; }
  server {
    listen %[1]s ssl http2 reuseport;
    ssl_certificate %[2]s; ssl_certificate_key %[2]s; ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
    if ($host != %[3]s) { return 403; }
    location / { return 403; }
    location /allowed/ {
      limit_except GET { deny all; }
      proxy_pass https://site;
      proxy_http_version 1.1; proxy_buffering off; proxy_buffer_size 16k; proxy_buffers 8 16k;
      proxy_set_header Connection ""; proxy_set_header Host $http_host; proxy_set_header Authorization "Bearer %[4]s";
      proxy_ssl_verify on; proxy_ssl_trusted_certificate %[6]s; proxy_ssl_name %[3]s; proxy_ssl_server_name on; proxy_ssl_protocols TLSv1.3;
    }
  }
}
`

func (b *bed) configure(name, config string, at netip.AddrPort, certificate string) string {
	server := netip.AddrPortFrom(traffic.Server, traffic.SecurePort)
	return b.Write(name, fmt.Sprintf(config, at, certificate, site, traffic.Token, server, lab.CAFile, min(runtime.NumCPU(), 4)))
}

func (b *bed) startTerminatingHAProxy(certificate string) netip.AddrPort {
	at := loopback(traffic.SecurePort)
	b.startPeer(at, "haproxy", "-db", "-f", b.configure("haproxy.cfg", terminatingHAProxyConfig, at, certificate))
	return at
}

func (b *bed) startNginx(certificate string) netip.AddrPort {
	at := loopback(traffic.SecurePort + 1)
	b.startPeer(at, "nginx", "-e", "stderr", "-c", b.configure("nginx.conf", nginxConfig, at, certificate))
	return at
}
