// Package provider judges each request that the gateway reads. The policy decides on its host,
// method and path. This package adds what needs a body, a memory or a question to the service:
// whose a credential is, what a model is asked to fetch, and where on GitHub a write goes.
package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// Options is what a Judge needs from its guard.
type Options struct {
	// Placeholder returns what the agent holds for a secret, or "" if the secret has no value.
	Placeholder func(secret string) string
	// Logins is the user's own accounts, as they were before the agent started.
	Logins Logins
	Issued Issued
	// Transport carries the Judge's own questions to a service. It verifies the server, and swaps
	// placeholders as for the agent's requests.
	Transport http.RoundTripper
	// SpoolDir holds large bodies, in unnamed files, until they are judged. It should be on a disk.
	SpoolDir string
}

// Judge judges the requests of one guard. Any number of goroutines may use it.
type Judge struct {
	options  Options
	accounts *accounts
	spools   *spools
}

// New returns a Judge that has seen no request yet.
func New(options Options) *Judge {
	return &Judge{options: options, accounts: newAccounts(options), spools: newSpools(options.SpoolDir)}
}

// Ruling is the verdict on a request, and what the gateway must do if it passes.
type Ruling struct {
	policy.Decision
	// Why tells the client what was wrong. It holds no credential.
	Why string
	// Body is the request's body from its start, if the Judge has read any of it. The gateway sends
	// it in place of the original, and closes it whatever the verdict.
	Body io.ReadCloser
	// Frames, if set, must carry all that the client sends after a 101. It asks current for the
	// policy at each message, and reports each one that is refused or audited. After a refusal it
	// returns, and the gateway closes the connection.
	Frames func(server io.Writer, client io.Reader, current func() *policy.Policy, report func(Ruling)) error
	// Observe, if set, must see the response's body before the client does.
	Observe func(status int, body []byte)
	// DropCookies says to remove Set-Cookie from the response, as the cookie would be refused later.
	DropCookies bool
}

// fault is why a check refuses a request.
type fault struct {
	reason policy.Reason
	why    string
}

func (f *fault) Error() string { return f.why }

func refuse(reason policy.Reason, format string, args ...any) error {
	return &fault{reason, fmt.Sprintf(format, args...)}
}

// unreadable makes a fault of an error that came from reading a body.
func unreadable(reason policy.Reason, err error) error {
	if known := new(fault); err == nil || errors.As(err, &known) {
		return err
	}
	return refuse(reason, "the body must be checked, and cannot be read with certainty: %v", err)
}

// exchange is one request on its way through the checks.
type exchange struct {
	*policy.Request
	judge   *Judge
	policy  *policy.Policy
	service policy.Service // "" unless a narrow preset is in force for the host
	// route is the decoded path in lower case, with no "/" at the end.
	route  string
	body   *spool
	ruling Ruling
}

// Request judges a request before any of it reaches the server, and before its placeholders are
// swapped. body is free of transfer codings. Request may remove lines from r.Header.
func (j *Judge) Request(ctx context.Context, p *policy.Policy, r *policy.Request, body io.Reader) Ruling {
	decision := p.DecideRequest(r)
	if !decision.Verdict.Passes() {
		return Ruling{Decision: decision, Why: whyRefused(p, r, decision)}
	}
	service := p.ServiceAt(r.Host)
	guarded := service != "" || p.HasSecret(r.Host, r.Port)
	if !guarded && (decision.Rule == nil || !decision.Rule.IsNarrowPreset()) {
		return Ruling{Decision: decision}
	}
	x := &exchange{Request: r, judge: j, policy: p, service: service, route: routeOf(r.Path), body: j.spools.open(body)}
	x.ruling = Ruling{Decision: decision, DropCookies: guarded}
	x.watchMessages() // in a pause too, which the connection may outlast
	if p.Paused() {
		return x.ruling
	}
	if err := x.check(ctx, guarded); err != nil {
		x.ruling = x.ruling.refused(p, err)
	}
	x.ruling.Body = x.body.replay()
	return x.ruling
}

func (x *exchange) check(ctx context.Context, guarded bool) error {
	if guarded {
		if err := x.checkCredentials(ctx); err != nil {
			return err
		}
	}
	if err := x.checkGitHub(ctx); err != nil {
		return err
	}
	return x.checkPrompt(ctx)
}

// refused returns the ruling for a request in which a check found a fault.
func (r Ruling) refused(p *policy.Policy, err error) Ruling {
	f := &fault{policy.ReasonFetch, "the request could not be checked"}
	errors.As(err, &f)
	r.Decision, r.Why = p.Refuse(r.Decision, f.reason), f.why
	return r
}

func routeOf(path string) string {
	if decoded, err := url.PathUnescape(path); err == nil {
		path = decoded
	}
	return strings.ToLower(strings.TrimSuffix(path, "/"))
}

func whyRefused(p *policy.Policy, r *policy.Request, d policy.Decision) string {
	var why string
	switch _, certain := policy.SplitPath(r.Path); {
	case d.Reason == policy.ReasonDeny && d.Rule != nil:
		why = fmt.Sprintf("the rule %q denies it", d.Rule)
	case d.Reason == policy.ReasonPath && !certain:
		why = "a server could read this path as another: it has a dot segment, a backslash or a doubled slash, perhaps encoded"
	case d.Reason == policy.ReasonPath:
		why = "no rule for this host has this path"
	case d.Reason == policy.ReasonMethod && r.Upgrade:
		why = "only a rule with no method allows an upgrade"
	case d.Reason == policy.ReasonMethod && r.HasBody && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		why = "a GET rule allows no body"
	case d.Reason == policy.ReasonMethod:
		why = "no rule for this path has this method"
	default:
		why = "no rule allows it"
	}
	if advice := p.Advice(r.Target); advice != "" {
		why += ". " + strings.TrimSuffix(advice, ".")
	}
	return why
}

// header returns the values of a header, joined as a proxy would join them.
func (x *exchange) header(name string) string { return strings.Join(x.Values(name), ", ") }

func (x *exchange) removeHeader(name string) {
	x.Header = slices.DeleteFunc(x.Header, func(field policy.Field) bool { return strings.EqualFold(field.Name, name) })
}

// observe has learn called with the body of a successful response.
func (x *exchange) observe(learn func(body []byte)) {
	x.removeHeader("Accept-Encoding")
	x.ruling.Observe = func(status int, body []byte) {
		if status == http.StatusOK {
			learn(body)
		}
	}
}

// words makes a set of the words in texts.
func words(texts ...string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(strings.Join(texts, " ")) {
		set[word] = true
	}
	return set
}
