// Package narrow holds request rules and the narrow presets to real clients and servers. Stand-ins
// in the lab play the services, with made-up credentials.
package narrow

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	nobody       = 65534
	githubToken  = "ghp_TheUsersOwnMadeUpToken0123456789abcd"
	anthropicKey = "sk-ant-api03-TheUsersOwnMadeUpKey0123456789"
	strangersKey = "sk-ant-api03-AStrangersMadeUpKey0123456789ab"
)

// scene is a lab with a user who has a folder to work in and a key for each service.
type scene struct {
	*lab.Lab
	t      *testing.T
	folder string
	env    []string

	mu       sync.Mutex
	requests []string // each as it reached a stand-in
}

func newScene(t *testing.T) *scene {
	s := &scene{Lab: lab.New(t), t: t}
	s.folder = filepath.Join(filepath.Dir(s.Write("marker", "")), "work")
	s.must(os.Mkdir(s.folder, 0o755))
	s.must(os.Chown(s.folder, nobody, nobody))
	s.env = []string{"GH_TOKEN=" + githubToken, "ANTHROPIC_API_KEY=" + anthropicKey}
	return s
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// serve has handler play a host, and notes all that reaches it.
func (s *scene) serve(host string, handler http.Handler) {
	s.World.Site(host)
	s.World.Web.HandleFunc(host+"/", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		s.mu.Lock()
		s.requests = append(s.requests, fmt.Sprintf("%s %s%s %v %s", r.Method, r.Host, r.RequestURI, r.Header, body))
		s.mu.Unlock()
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		handler.ServeHTTP(w, r)
	})
}

var acceptsAll = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })

// reached reports whether text was in a request that reached a stand-in.
func (s *scene) reached(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(strings.Join(s.requests, "\n"), text)
}

func (s *scene) shell(script string) []string {
	return []string{"bash", "-ec", "export HOME=" + s.folder + "; cd; " + script}
}

// guarded runs a script under egressd run with those flags.
func (s *scene) guarded(flags, script string) lab.Result {
	s.t.Helper()
	return s.Outside.With(s.env...).Run(append(strings.Fields("egressd run "+flags+" --"), s.shell(script)...)...)
}

// unguarded runs a script as the same user with no guard.
func (s *scene) unguarded(script string) lab.Result {
	s.t.Helper()
	return s.Outside.As(nobody).With(s.env...).Run(s.shell(script)...)
}
