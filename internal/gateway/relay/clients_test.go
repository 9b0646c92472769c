package relay

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// site is a real server that answers with the request's host and the size of its body.
func (r *rig) site(seen *[]string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.locked(func() { *seen = append(*seen, request.Host) })
		size, _ := io.Copy(io.Discard, request.Body)
		fmt.Fprintln(w, request.Host, size)
	})
}

func curl(stdin io.Reader, args ...string) string {
	cmd := exec.Command("curl", append([]string{"-q", "-sS"}, args...)...)
	cmd.Stdin, cmd.Env = stdin, []string{}
	output, _ := cmd.CombinedOutput()
	return string(output)
}

func TestCurlCannotChangeHostOnOneConnection(t *testing.T) {
	r := newRig(t)
	var seen []string
	server := &httptest.Server{Listener: r.back, Config: &http.Server{Handler: r.site(&seen)}}
	server.Start()
	defer server.Close()
	fetch := func(via net.Listener) string {
		url := "http://" + via.Addr().String() + "/x"
		return curl(lab.Pattern(3<<20), "--http2", "-HHost: good.test", url, "--next", "-sT-", "-HHost: good.test", url,
			"--next", "-sHHost: evil.test", url)
	}

	want := fmt.Sprintf("good.test 0\ngood.test 3145728\negressd refused evil.test:%d (unlisted)\n", r.port())
	if got := fetch(r.front); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	r.wantCounts(1, 0)
	r.locked(func() {
		if slices.Contains(seen, "evil.test") {
			t.Errorf("the server saw %q", seen)
		}
	})
	if got := fetch(r.back); !strings.HasSuffix(got, "evil.test 0\n") {
		t.Errorf("the control got %q", got)
	}
}

func TestCurlThroughSquid(t *testing.T) {
	r := newRig(t, asProxy(tlsOnly))
	var seen []string
	secure, plain := httptest.NewTLSServer(r.site(&seen)), httptest.NewServer(r.site(&seen))
	defer secure.Close()
	defer plain.Close()
	squid, hosts := r.back.Addr().String(), filepath.Join(t.TempDir(), "hosts")
	r.back.Close()
	must(t, os.Chmod(filepath.Dir(filepath.Dir(hosts)), 0o755))
	must(t, os.WriteFile(hosts, []byte("127.0.0.1 good.test evil.test\n"), 0o644))
	startDaemon(t, squid, fmt.Sprintf("http_port %s\nhosts_file %s\nhttp_access allow all\n%s", squid, hosts, quietSquid), "squid", "-N", "-f")

	for _, server := range []*httptest.Server{secure, plain} {
		good, evil := strings.Replace(server.URL, "127.0.0.1", "good.test", 1), strings.Replace(server.URL, "127.0.0.1", "evil.test", 1)
		if got := curl(lab.Pattern(1<<20), "-kT-", "-x", r.front.Addr().String(), good); !strings.HasSuffix(got, " 1048576\n") {
			t.Errorf("%s: got %q", good, got)
		}
		if got := curl(nil, "-kf", "-x", r.front.Addr().String(), evil); !strings.Contains(got, "403") {
			t.Errorf("%s: got %q", evil, got)
		}
		r.locked(func() {
			if len(seen) != 1 {
				t.Errorf("the server saw %q", seen)
			}
		})
		if got := curl(nil, "-kf", "-x", squid, evil); !strings.HasPrefix(got, "evil.test") {
			t.Errorf("the control got %q", got)
		}
		r.locked(func() { seen = nil })
	}
}

func TestAptPipelinesItsDownloads(t *testing.T) {
	r := newRig(t)
	repository, index, names := fstest.MapFS{}, "", []string{}
	for i := range 30 {
		name, content := fmt.Sprint("p", i), bytes.Repeat([]byte{byte(i)}, 1+i*9999)
		repository[name+".deb"], names = &fstest.MapFile{Data: content}, append(names, name)
		index += fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: all\nFilename: %[1]s.deb\nSize: %d\nSHA256: %x\n\n",
			name, len(content), sha256.Sum256(content))
	}
	repository["Packages"] = &fstest.MapFile{Data: []byte(index)}
	server := &httptest.Server{Listener: r.back, Config: &http.Server{Handler: http.FileServerFS(repository)}}
	server.Start()
	defer server.Close()

	dir := t.TempDir()
	for name, text := range map[string]string{
		"sources.list": fmt.Sprintf("deb [trusted=yes] http://%s/ ./\n", r.front.Addr()),
		"apt.conf":     fmt.Sprintf(`Dir %q; Dir::Etc %[1]q; Dir::State %[1]q; Dir::Cache %[1]q; APT::Sandbox::User "root";`, dir),
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	for _, args := range [][]string{{"update"}, append([]string{"download"}, names...)} {
		cmd := exec.Command("apt-get", args...)
		cmd.Dir, cmd.Env = dir, []string{"APT_CONFIG=" + filepath.Join(dir, "apt.conf")}
		if output, err := cmd.CombinedOutput(); err != nil { // it verifies each digest
			t.Fatalf("apt-get %s: %v\n%s", args[0], err, output)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(dir, "*.deb")); len(files) != len(names) {
		t.Errorf("downloaded %q", files)
	}
}

const quietSquid = `
cache deny all
cache_mem 0
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
client_db off
via off
shutdown_lifetime 0 seconds
forwarded_for transparent
visible_hostname lab
dns_nameservers 127.0.0.1
`

func startDaemon(t testing.TB, address, config, program string, args ...string) {
	file := filepath.Join(lab.Dir, address+".conf")
	must(t, os.MkdirAll(lab.Dir, 0o755))
	must(t, os.WriteFile(file, []byte(config), 0o644))
	cmd := exec.CommandContext(t.Context(), program, append(args, file)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for start := time.Now(); time.Since(start) < lab.Patience; time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			return
		}
	}
	t.Fatalf("%s did not start", program)
}
