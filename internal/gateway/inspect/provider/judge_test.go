package provider

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/egressd/egressd/policy"
)

// The placeholders of a bench, and a stranger's key.
const (
	deployKey    = "dpl_0123456789abcdefPLACEHOLDER"
	anthropicKey = "sk-ant-api03-0123456789PLACEHOLDER"
	openAIKey    = "sk-proj-0123456789PLACEHOLDER"
	geminiKey    = "AIza0123456789PLACEHOLDER"
	githubKey    = "ghp_0123456789abcdefghijklmnoPLACEHOLDER"
	strangersKey = "9f8e7d6c5b4a39281706f5e4d3c2b1a098765432"
)

var placeholders = map[string]string{
	"DEPLOY": deployKey, "ANTHROPIC_API_KEY": anthropicKey, "OPENAI_API_KEY": openAIKey, "GEMINI_API_KEY": geminiKey, "GH_TOKEN": githubKey,
}

// bench is a Judge under every narrow preset, whose own questions go to services.
type bench struct {
	t         testing.TB
	judge     *Judge
	policy    *policy.Policy
	services  *http.ServeMux
	questions atomic.Int32
}

func newBench(t testing.TB, logins Logins, edits ...func(*policy.Layer)) *bench {
	t.Helper()
	secret, err := policy.ParseSecret("DEPLOY=api.corp.test", policy.Source{})
	must(t, err)
	layer := policy.Layer{
		Inspect: &policy.Setting[bool]{Value: true}, Secrets: []policy.Secret{secret},
		Presets: []policy.Setting[string]{{Value: "dev"}}, Repos: []policy.Setting[policy.Repo]{{Value: "acme/app"}, {Value: "acme/docs-*"}},
	}
	allowing("api.corp.test", "mcp.test", "GET https://*.docs.test/", "https://images.test/public")(&layer)
	for _, edit := range edits {
		edit(&layer)
	}
	b := &bench{t: t, services: http.NewServeMux()}
	b.policy, err = policy.New(layer)
	must(t, err)
	b.judge = New(Options{Placeholder: func(name string) string { return placeholders[name] }, Logins: logins, Transport: b, SpoolDir: t.TempDir()})
	return b
}

func allowing(rules ...string) func(*policy.Layer) {
	return func(layer *policy.Layer) {
		for _, rule := range rules {
			if err := layer.Add(policy.AllowList, rule, policy.Source{}); err != nil {
				panic(err)
			}
		}
	}
}

func inMode(mode policy.Mode) func(*policy.Layer) {
	return func(layer *policy.Layer) { layer.Mode = &policy.Setting[policy.Mode]{Value: mode} }
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *bench) RoundTrip(r *http.Request) (*http.Response, error) {
	b.questions.Add(1)
	answer := httptest.NewRecorder()
	b.services.ServeHTTP(answer, r)
	return answer.Result(), nil
}

// request is "METHOD URL", a body, and header lines.
type request struct {
	line, body string
	header     []string
}

func get(url string, header ...string) request { return request{"GET " + url, "", header} }

func post(url, body string, header ...string) request { return request{"POST " + url, body, header} }

func basic(user, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func (b *bench) head(r request) *policy.Request {
	b.t.Helper()
	target, err := policy.ParseTarget(r.line)
	must(b.t, err)
	head := &policy.Request{Target: target}
	_, head.Query, _ = strings.Cut(r.line, "?")
	head.HasBody = r.body != ""
	for _, line := range r.header {
		name, value, _ := strings.Cut(line, ": ")
		head.Header = append(head.Header, policy.Field{Name: name, Value: value})
	}
	return head
}

// send judges a request, and requires that its body comes back as it was.
func (b *bench) send(r request) Ruling {
	b.t.Helper()
	ruling := b.judge.Request(b.t.Context(), b.policy, b.head(r), strings.NewReader(r.body))
	if ruling.Body != nil {
		replayed, err := io.ReadAll(ruling.Body)
		if err != nil || !bytes.Equal(replayed, []byte(r.body)) {
			b.t.Errorf("%s: the body was changed, or lost with %v", r.line, err)
		}
		must(b.t, ruling.Body.Close())
	}
	if held := b.judge.spools.held.Load(); held != 0 {
		b.t.Errorf("%s: %d bytes are still held", r.line, held)
	}
	return ruling
}

func (b *bench) passes(requests ...request) {
	b.t.Helper()
	for _, r := range requests {
		if ruling := b.send(r); ruling.Verdict != policy.Allow {
			b.t.Errorf("%.300q is refused with %s: %s", r, ruling.Reason, ruling.Why)
		}
	}
}

func (b *bench) refuses(reason policy.Reason, requests ...request) {
	b.t.Helper()
	for _, r := range requests {
		ruling := b.send(r)
		if ruling.Verdict != policy.Deny || ruling.Reason != reason || ruling.Why == "" || strings.Contains(ruling.Why, strangersKey) {
			b.t.Errorf("%.300q gets %s, %s (%s); want it refused with %s", r, ruling.Verdict, ruling.Reason, ruling.Why, reason)
		}
	}
}

func TestModesAndThePause(t *testing.T) {
	foreign := get("https://api.corp.test/", "Authorization: Bearer "+strangersKey)
	fetch := post(messages, `{"tools":[{"type":"web_fetch_20250910"}],"rest":"`+strings.Repeat("x", 1<<20)+`"}`)
	for mode, want := range map[policy.Mode][2]policy.Verdict{
		policy.ModeLock: {policy.Deny, policy.Deny}, policy.ModeWatch: {policy.Deny, policy.Deny},
		policy.ModeAudit: {policy.Audit, policy.Audit}, policy.ModeOff: {policy.Deny, policy.Allow},
	} {
		b := newBench(t, nil, inMode(mode))
		if got := [2]policy.Verdict{b.send(foreign).Verdict, b.send(fetch).Verdict}; got != want {
			t.Errorf("in %s, a foreign credential and a fetch get %v, want %v", mode, got, want)
		}
		b.policy = b.policy.WithPause(policy.Forever)
		b.passes(foreign, fetch)
	}
}

func TestAnOrdinaryHostsBodyIsNotRead(t *testing.T) {
	b := newBench(t, nil)
	for _, r := range []request{
		post("https://mcp.test/token", "anything", "Authorization: Bearer "+strangersKey, "Cookie: a=b"),
		post("https://api.corp.test/upload", "\x1f\x8b", "Content-Encoding: gzip", "Content-Type: application/octet-stream"),
		post("https://github.com/acme/app.git/git-receive-pack", "PACK"),
		post("https://api.anthropic.com/v1/files", "--boundary"),
		{"PUT https://api.corp.test/feed.xml", "<", []string{"Content-Type: text/xml"}},
	} {
		if ruling := b.send(r); ruling.Verdict != policy.Allow || ruling.Body != nil {
			t.Errorf("%s: got %+v, want it passed unread", r.line, ruling)
		}
	}
}
