package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/egressd/egressd/policy"
)

const (
	// maxFacts bounds one generation of what a Judge remembers.
	maxFacts = 16 << 10
	// Questions about tokens that the agent made up are a slow channel to whoever owns them, so
	// there are at most questionBurst at once, and then one every questionInterval.
	questionBurst    = 20
	questionInterval = 3 * time.Second
	questionTimeout  = 15 * time.Second
)

// facts remembers yes-or-no answers in bounded memory. Those not asked for in a long while go first.
type facts struct {
	mu            sync.Mutex
	recent, older map[string]bool
}

func (f *facts) set(key string, answer bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keep(digest(key), answer)
}

func (f *facts) get(key string) (answer, known bool) {
	key = digest(key)
	f.mu.Lock()
	defer f.mu.Unlock()
	if answer, known = f.recent[key]; !known {
		if answer, known = f.older[key]; known {
			f.keep(key, answer)
		}
	}
	return answer, known
}

func (f *facts) keep(key string, answer bool) {
	if f.recent == nil || len(f.recent) == maxFacts {
		f.recent, f.older = map[string]bool{}, f.recent
	}
	f.recent[key] = answer
}

func factKey(service policy.Service, kind, text string) string {
	return string(service) + " " + kind + " " + text
}

// accounts knows which credentials are the user's own. A subscription's tokens stay with the agent
// and change, so the account is what is pinned, and the service is asked whose each new token is.
type accounts struct {
	logins    Logins
	transport http.RoundTripper
	facts     facts
	issued    Issued
	asking    singleflight.Group

	mu sync.Mutex
	// learned holds the accounts of stored tokens, where the settings did not name one.
	learned  map[policy.Service][]string
	nextFree time.Time // when the allowance of questions is whole again
}

func newAccounts(options Options) *accounts {
	return &accounts{logins: options.Logins, issued: options.Issued, transport: options.Transport, learned: map[policy.Service][]string{}}
}

// knows reports whether a credential is already known to be the user's.
func (a *accounts) knows(service policy.Service, credential string) bool {
	return a.isOwn(factKey(service, "token", credential)) || slices.Contains(a.logins[service].Digests, digest(credential))
}

// isOwn reports whether a fact's key was given to takeAsOwn, or its service has said that it is the user's.
func (a *accounts) isOwn(key string) bool {
	own, _ := a.facts.get(key)
	return own || a.issued.has(key)
}

func (a *accounts) takeAsOwn(key string) {
	a.facts.set(key, true)
	a.issued.add(key)
}

func (a *accounts) pinned(service policy.Service) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Concat(a.logins[service].Accounts, a.learned[service])
}

func (a *accounts) hasSubscription(service policy.Service) bool { return len(a.pinned(service)) > 0 }

// adoptTokens takes the tokens in a service's answer to one of the user's own as the user's too.
func (a *accounts) adoptTokens(service policy.Service, answer []byte, fields ...string) {
	object, _ := parseObject(string(answer))
	for _, field := range fields {
		a.adopt(service, textAt(object, field))
	}
}

func (a *accounts) adopt(service policy.Service, credential string) {
	if credential != "" {
		a.takeAsOwn(factKey(service, "token", credential))
	}
}

// identify pins the account of one of the user's own tokens, if none is pinned yet, so that the
// tokens of another session can be recognised later.
func (a *accounts) identify(ctx context.Context, service policy.Service, token string) {
	isToken := service == policy.Anthropic && strings.HasPrefix(token, "sk-ant-oat") || service == policy.Google && strings.HasPrefix(token, "ya29.")
	if !isToken || !a.knows(service, token) || a.hasSubscription(service) {
		return
	}
	a.settle(factKey(service, "identified", token), func() (bool, error) {
		owner, _ := a.ownerOf(ctx, service, token) // some tokens may not ask, and are asked about once
		a.mu.Lock()
		defer a.mu.Unlock()
		a.learned[service] = append(a.learned[service], owner...)
		return true, nil
	})
}

// verifies reports whether a new token is for the pinned account.
func (a *accounts) verifies(ctx context.Context, service policy.Service, token string) bool {
	pinned := a.pinned(service)
	if len(pinned) == 0 || service == policy.OpenAI {
		return slices.Contains(pinned, chatGPTAccount(token))
	}
	return a.settle(factKey(service, "token", token), func() (bool, error) {
		owner, err := a.ownerOf(ctx, service, token)
		return slices.ContainsFunc(owner, func(name string) bool { return slices.Contains(pinned, name) }), err
	})
}

// ownerOf asks, as each vendor's own client does, whose a token is.
func (a *accounts) ownerOf(ctx context.Context, service policy.Service, token string) ([]string, error) {
	switch bearer := "Bearer " + token; service {
	case policy.Anthropic:
		profile, err := a.ask(ctx, "GET https://api.anthropic.com/api/oauth/profile", bearer, "")
		return appendSet(nil, textAt(profile, "account", "uuid")), err
	case policy.Google:
		info, err := a.ask(ctx, "POST https://oauth2.googleapis.com/tokeninfo", bearer, "")
		if info["email_verified"] != "true" && info["email_verified"] != jsonLiteral("true") {
			delete(info, "email")
		}
		return appendSet(nil, textAt(info, "sub"), strings.ToLower(textAt(info, "email"))), err
	default:
		user, err := a.ask(ctx, "GET https://api.github.com/user", bearer, "")
		return appendSet(nil, strings.ToLower(textAt(user, "login"))), err
	}
}

// hasProject reports whether a workspace or a cloud project is the user's choice, or the one that
// Google assigns to the user.
func (a *accounts) hasProject(ctx context.Context, service policy.Service, project, authorization string) bool {
	if slices.Contains(a.logins[service].Projects, project) {
		return true
	}
	return service == policy.Google && a.settle(factKey(service, "project", project), func() (bool, error) {
		answer, err := a.ask(ctx, "POST https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist", authorization,
			`{"metadata":{"ideType":"IDE_UNSPECIFIED","platform":"PLATFORM_UNSPECIFIED","pluginType":"GEMINI"}}`)
		if err == nil && textAt(answer, "cloudaicompanionProject") != project {
			err = errors.New("another project") // not remembered, as a new user is assigned one later
		}
		return true, err
	})
}

// settle answers a question from memory, or asks it once for all who wait. An error is a no that is
// not remembered.
func (a *accounts) settle(key string, ask func() (bool, error)) bool {
	answer, _, _ := a.asking.Do(key, func() (any, error) {
		answer, known := a.facts.get(key)
		if known || !a.mayAsk() {
			return answer, nil
		}
		answer, err := ask()
		if err == nil {
			a.facts.set(key, answer)
		}
		return answer && err == nil, nil
	})
	return answer == true
}

// mayAsk takes one question from the allowance.
func (a *accounts) mayAsk() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if a.nextFree.Before(now) {
		a.nextFree = now
	}
	if a.nextFree.Sub(now) >= questionBurst*questionInterval {
		return false
	}
	a.nextFree = a.nextFree.Add(questionInterval)
	return true
}

// ask sends a service a request of the Judge's own, such as "GET https://host/path". It follows no redirect.
func (a *accounts) ask(ctx context.Context, line, authorization, body string) (map[string]any, error) {
	// Others may be waiting for the same answer, so one client's leaving does not end the question.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), questionTimeout)
	defer cancel()
	method, url, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {authorization}, "User-Agent": {"egressd"}}
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := a.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with status %d", request.URL.Host, response.StatusCode)
	}
	answer, err := io.ReadAll(limited(response.Body, maxDocument))
	if err != nil {
		return nil, err
	}
	return parseObject(string(answer))
}
