package lab

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

// Pattern returns n bytes that never repeat and are the same on every call.
func Pattern(n int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{}), n)
}

// Digest returns the SHA-256 of all that r yields, in hex.
func Digest(r io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, r)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

func newWeb() *http.ServeMux {
	web := http.NewServeMux()
	web.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		// An answer before the end of the request resets an HTTP/2 stream, which curl takes for an error.
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, "hello from", r.Host)
	})
	web.HandleFunc("/bytes/{n}", serveBytes)
	web.HandleFunc("/digest", serveDigest)
	web.HandleFunc("/stream", serveStream)
	web.HandleFunc("/upgrade", serveUpgrade)
	return web
}

func serveBytes(w http.ResponseWriter, r *http.Request) {
	n, err := strconv.ParseInt(r.PathValue("n"), 10, 64)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Length", r.PathValue("n"))
	_, _ = io.Copy(w, Pattern(n))
}

func serveDigest(w http.ResponseWriter, r *http.Request) {
	digest, err := Digest(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprint(w, digest)
}

func serveStream(w http.ResponseWriter, r *http.Request) {
	for line := 0; r.Context().Err() == nil; line++ {
		fmt.Fprintln(w, "line", line)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func serveUpgrade(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	_, _ = io.Copy(conn, buffered)
}
