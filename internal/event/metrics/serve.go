package metrics

import (
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

// Limits that keep scrapers from using up the descriptors and memory that the guard needs.
const (
	maxConnections = 16
	maxHeaderBytes = 16 << 10
	timeout        = 10 * time.Second
)

// Serve is ServeAll for a process with one guard.
func Serve(l net.Listener, read func() State) error {
	return ServeAll(l, func() []State { return []State{read()} })
}

// ServeAll answers GET /metrics until l is closed, and then returns nil. It calls read for each
// scrape, perhaps from several goroutines at once.
func ServeAll(l net.Listener, read func() []State) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = io.WriteString(w, render(read()))
	})
	mux.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	server := &http.Server{Handler: mux, ReadTimeout: timeout, WriteTimeout: timeout, MaxHeaderBytes: maxHeaderBytes}
	server.SetKeepAlivesEnabled(false)
	defer server.Close()
	if err := server.Serve(netutil.LimitListener(l, maxConnections)); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
