package provider

import (
	"cmp"
	"context"
	"io"
	"regexp"
	"strings"

	"github.com/egressd/egressd/policy"
)

const (
	// maxURL bounds a URL that a provider is asked to fetch. A data: URL may be any length.
	maxURL = 8 << 10
	// maxDomains bounds the domains that one request names for a provider's tools.
	maxDomains = 64
)

// checkPrompt refuses a request that would have a model's provider reach a host for the agent.
func (x *exchange) checkPrompt(ctx context.Context) error {
	api := x.modelAPI()
	switch {
	case api == nil:
		return nil
	case x.Upgrade && x.ruling.Frames == nil:
		return refuse(policy.ReasonFetch, "the only upgrade whose messages can be checked is a WebSocket")
	case !x.HasBody:
		return nil
	}
	scan := promptScan{api: api, policy: x.policy}
	err := x.requireJSON()
	if err == nil {
		err = x.readBody(ctx, MaxBody, scan.read)
	}
	if err != nil {
		return unreadable(policy.ReasonFetch, err)
	}
	for project := range scan.projects {
		if !x.isOwnProject(ctx, project) {
			return refuse(policy.ReasonCredential, "the request names a cloud project that is not yours: set GOOGLE_CLOUD_PROJECT before the guard starts")
		}
	}
	return nil
}

// promptScan walks one request to a model. It looks at every object, wherever it stands, and so
// finds a tool or a URL in a place that an API gains later too.
type promptScan struct {
	api      *modelAPI
	policy   *policy.Policy
	in       *jsonReader
	domains  int
	projects map[string]bool
}

// promptObject is what a scan keeps of one object until its end, as its type may come last.
type promptObject struct {
	under    string // the folded key that it stands below
	topLevel bool
	kind     string // its "type"
	method   string
	keys     []string // folded, of the members that are not null
	// refusedURL is the key of a URL that the policy refuses.
	refusedURL string
	hasURL     bool
	// spelt is the key that is being read, unfolded. A key that narrows a tool counts only as the
	// API spells it, as a server may ignore any other spelling.
	spelt string
	// domains and cached say that it has allowed_domains, and external_web_access = false.
	domains, cached bool
	// filtered says that its filters have domains, and confinedSettings that its settings are cached or filtered.
	filtered, confinedSettings bool
}

func (s *promptScan) read(body io.Reader) error {
	return readJSON(body, func(in *jsonReader) error {
		s.in = in
		return s.object(&promptObject{topLevel: true})
	})
}

func (s *promptScan) object(o *promptObject) error {
	err := s.in.object(func(spelt, key string) error {
		o.spelt = spelt
		if c, _ := s.in.peek(); c != 'n' {
			o.keys = append(o.keys, key)
		}
		if s.api.inert[key] {
			return s.in.skip()
		}
		return s.value(o, key)
	})
	if err != nil {
		return err
	}
	if o.refusedURL != "" && (o.under != "content" || !s.api.records[o.kind]) {
		return refuse(policy.ReasonFetch, "%.40q would have the provider reach a host or a path that the policy does not open to it", o.refusedURL)
	}
	return s.api.judge(s, o)
}

// value reads a member of o, or an item of a list that is one.
func (s *promptScan) value(o *promptObject, key string) error {
	switch c, err := s.in.peek(); {
	case err != nil:
		return err
	case c == '[':
		return s.in.array(func() error { return s.value(o, key) })
	case c == '{':
		inner := promptObject{under: key}
		err := s.object(&inner)
		o.filtered = o.filtered || o.spelt == "filters" && inner.domains
		o.confinedSettings = o.confinedSettings || o.spelt == "settings" && (inner.cached || inner.filtered)
		return err
	case c == '"' && proseKeys[key]:
		return s.in.skip()
	case c == '"':
		text, whole, err := s.in.text(maxURL)
		if err != nil {
			return err
		}
		return s.text(o, key, text, whole)
	}
	literal, err := s.in.literal()
	o.cached = o.cached || o.spelt == "external_web_access" && literal == "false"
	if s.api.projectKeys[key] && literal != "null" {
		return cmp.Or(err, s.text(o, key, literal, true))
	}
	return err
}

var (
	// proseKeys hold what people and models wrote, which may well be a URL.
	proseKeys = words("text content input output instructions system prompt thinking description arguments title context query",
		"citedtext refusal stdout stderr stop stopsequences code command diff result error summary name")
	urlKey   = regexp.MustCompile(`ur[li]s?$`)
	urlStart = regexp.MustCompile(`^\s*[A-Za-z][A-Za-z0-9+.-]*://`)
)

func (s *promptScan) text(o *promptObject, key, text string, whole bool) error {
	switch {
	case (key == "type" || key == "method") && len(text) > maxKeyLength:
		return refuse(policy.ReasonFetch, "a %s is longer than %d bytes", key, maxKeyLength)
	case key == "type":
		o.kind = text
	case key == "method":
		o.method = text
	case key == "model" && s.api.hasSearchModels && strings.Contains(text, "search"):
		return s.search("this model")
	case key == "alloweddomains":
		return s.domain(o, text)
	case s.api.projectKeys[key]:
		if s.projects == nil {
			s.projects = map[string]bool{}
		}
		if s.projects[text] = true; len(s.projects) > 2 {
			return refuse(policy.ReasonCredential, "the request names several cloud projects")
		}
	case text == "" || strings.HasPrefix(text, "data:"):
	case urlKey.MatchString(key) || urlStart.MatchString(text):
		allowed := s.policy.MayFetch
		if key == "serverurl" || o.under == "mcpservers" {
			allowed = s.policy.MayConnect
		}
		if o.hasURL = o.hasURL || key == "url" && o.under == "mcpservers" || key == "serverurl"; !whole || !allowed(text) {
			o.refusedURL = key
		}
	}
	return nil
}

func (s *promptScan) domain(o *promptObject, domain string) error {
	if s.domains++; s.domains > maxDomains {
		return refuse(policy.ReasonFetch, "the request names more than %d domains for the provider's tools", maxDomains)
	}
	if !s.policy.MayUseDomain(domain, o.under == "networkpolicy") {
		return refuse(policy.ReasonFetch, "allowed_domains has %.100q, which the provider takes to include its subdomains: the policy must allow *. before it", domain)
	}
	o.domains = o.domains || o.spelt == "allowed_domains"
	return nil
}

// search passes a search of the provider's index, if the user has asked for that.
func (s *promptScan) search(what string) error {
	if s.policy.HasPreset(policy.WebSearch) {
		return nil
	}
	return refuse(policy.ReasonFetch, "%s would have the provider search hosts that the policy refuses: the preset %s allows that", what, policy.WebSearch)
}
