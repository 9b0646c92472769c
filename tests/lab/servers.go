package lab

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
)

// Hit is something that reached one of the world's servers.
type Hit struct {
	// Kind is "tcp" for a connection, "tls" for a hello, "http" for a request or "udp" for a datagram.
	Kind string
	To   netip.AddrPort
	// Name is the hello's server name or the request's Host.
	Name string
	// Data is the request's target or the datagram.
	Data string
}

// Hits returns, in order, the first 100,000 things that reached the world's servers.
// [DNS.Queries] has the lookups, and [World.Capture] sees what no server does.
func (w *World) Hits() []Hit { return w.hits.all() }

// Saw reports whether any hello or request has named this host.
func (w *World) Saw(name string) bool {
	return slices.ContainsFunc(w.Hits(), func(h Hit) bool { return h.Name == name })
}

// ServeWeb serves [World.Web] over plain HTTP on one more port of every address.
func (w *World) ServeWeb(port int) {
	w.lab.t.Helper()
	server := w.webServer()
	listener := w.listenAndRecord(port)
	go func() { _ = server.Serve(listener) }()
}

// ServeTLS serves [World.Web] over HTTPS on one more port of every address, with
// a certificate for whichever name the client asks for.
func (w *World) ServeTLS(port int) {
	w.lab.t.Helper()
	server := w.webServer()
	server.TLSConfig = &tls.Config{
		GetCertificate: authority().certificate,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			w.record("tls", hello.Conn.LocalAddr(), hello.ServerName, "")
			return nil, nil //nolint:nilnil // This is how crypto/tls is told to keep its configuration.
		},
	}
	listener := w.listenAndRecord(port)
	go func() { _ = server.ServeTLS(listener, "", "") }()
}

// EchoTCP sends back whatever comes to this port of any address.
func (w *World) EchoTCP(port int) {
	w.lab.t.Helper()
	go Echo(w.listenAndRecord(port))
}

// EchoUDP sends back each datagram that comes to this address and port.
func (w *World) EchoUDP(addr netip.Addr, port int) {
	w.lab.t.Helper()
	conn := w.ListenPacket("udp", At(addr, port))
	go EchoPackets(conn, func(datagram string) { w.record("udp", conn.LocalAddr(), "", datagram) })
}

// Echo sends back what each connection receives, until the listener is closed.
func Echo(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, struct{ io.Reader }{conn}) // The wrapper spares a pipe for splice.
		}()
	}
}

// EchoPackets shows each datagram to seen and sends it back, until conn is closed.
func EchoPackets(conn net.PacketConn, seen func(datagram string)) {
	for buffer := make([]byte, 1<<16); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		seen(string(buffer[:n]))
		_, _ = conn.WriteTo(buffer[:n], from)
	}
}

func (w *World) webServer() *http.Server {
	server := &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
			local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
			w.record("http", local, r.Host, r.RequestURI)
			w.Web.ServeHTTP(reply, r)
		}),
	}
	w.lab.own(server, nil)
	return server
}

func (w *World) record(kind string, to net.Addr, name, data string) {
	address, _ := netip.ParseAddrPort(to.String())
	w.hits.add(Hit{Kind: kind, To: address, Name: name, Data: data})
}

func (w *World) listenAndRecord(port int) net.Listener {
	w.lab.t.Helper()
	return recordingListener{w.Listen("tcp", fmt.Sprint(":", port)), w}
}

type recordingListener struct {
	net.Listener
	world *World
}

func (l recordingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.world.record("tcp", conn.LocalAddr(), "", "")
	}
	return conn, err
}
