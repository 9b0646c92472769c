package provider

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// credentialCheck refuses every credential but the user's own, on one request.
type credentialCheck struct {
	*exchange
	placeholders []string // of the secrets for this host
}

func (x *exchange) checkCredentials(ctx context.Context) error {
	c := credentialCheck{exchange: x}
	for _, secret := range x.policy.AllSecrets() {
		if !secret.BoundTo(x.Host, x.Port) {
			continue
		}
		if placeholder := x.judge.options.Placeholder(secret.Name); placeholder != "" {
			c.placeholders = append(c.placeholders, placeholder)
		}
	}
	if err := cmp.Or(c.checkPath(), c.checkQuery()); err != nil {
		return err
	}
	for _, field := range x.Header {
		if err := c.checkHeader(ctx, field); err != nil {
			return err
		}
	}
	if err := c.checkAccountHeaders(ctx); err != nil || !x.HasBody {
		return err
	}
	return unreadable(policy.ReasonCredential, c.checkBody(ctx))
}

func (c credentialCheck) isOwn(credential string) bool {
	return slices.Contains(c.placeholders, credential) || c.service != "" && c.judge.accounts.knows(c.service, credential)
}

// credentialsIn first tries the value whole, as an own credential may have any shape: it may be a
// "user:password", or be encoded for Basic already.
func (c credentialCheck) credentialsIn(value string) []string {
	pair, _ := basicPair(value)
	for _, whole := range []string{strings.TrimPrefix(value, "Bearer "), strings.TrimPrefix(value, "Basic "), pair} {
		if whole != "" && c.isOwn(whole) {
			return []string{whole}
		}
	}
	return credentialsIn(value, c.service)
}

// resemblesOwn reports whether text starts as the host's own credentials do.
func (c credentialCheck) resemblesOwn(text string) bool {
	return slices.ContainsFunc(c.placeholders, func(placeholder string) bool {
		prefix := vendorPrefix(placeholder)
		return prefix != "" && strings.HasPrefix(text, prefix) && looksRandom(text)
	})
}

// hasOwnShape is resemblesOwn for text that must have the same length too, as ordinary data may start in any way.
func (c credentialCheck) hasOwnShape(text string) bool {
	return slices.ContainsFunc(c.placeholders, func(placeholder string) bool { return len(placeholder) == len(text) }) && c.resemblesOwn(text)
}

const signInAdvice = "To use another, sign in outside the guard, run `egressd trust --accounts`, and start the guard again"

func (c credentialCheck) foreign(place, name string) error {
	if looksRandom(name) {
		name = "..." // the name itself may be a credential
	}
	why := "only the placeholder of this host's secret may be sent"
	if c.service != "" {
		why = "only the " + string(c.service) + " account that was approved, or whose key was set, before the guard started may be used. " + signInAdvice
	}
	return refuse(policy.ReasonCredential, "the %s %.40q holds a credential that is not yours: %s", place, name, why)
}

func (c credentialCheck) checkHeader(ctx context.Context, field policy.Field) error {
	value := strings.TrimSpace(field.Value)
	name := strings.ToLower(field.Name)
	if plainHeaders[name] {
		return nil
	}
	credentials := c.credentialsIn(value)
	switch {
	case c.service != "" && accountHeaders[name]:
		return nil
	case len(credentials) == 1 && c.isOwn(credentials[0]) && name != "cookie":
	case name == "cookie":
		credentials = cookieValues(value)
	case !isCarrier(field.Name, value, c.service != "") && !slices.ContainsFunc(credentials, c.resemblesOwn):
		return nil
	}
	for _, credential := range credentials {
		if c.isOwn(credential) {
			c.judge.accounts.identify(ctx, c.service, credential)
		} else if name != "authorization" || !c.judge.accounts.verifies(ctx, c.service, credential) {
			return c.foreign("header", field.Name)
		}
	}
	return nil
}

func cookieValues(header string) (values []string) {
	for cookie := range strings.FieldsFuncSeq(header, func(c rune) bool { return c == ';' || c == ',' }) {
		name, value, found := strings.Cut(strings.TrimSpace(cookie), "=")
		if !found {
			value = name
		}
		if value != "" {
			values = append(values, value)
		}
	}
	return values
}

var (
	// googleParameters are all that may stand in a query to Google, whose servers can take any
	// field or header of a request from there.
	googleParameters = words("alt pageSize page_size pageToken page_token prettyPrint")
	// signedDownloads take a token in the query that api.github.com gave out for one file.
	signedDownloads = words("raw.githubusercontent.com codeload.github.com")
	// githubFilters are named like credentials, and are none.
	githubFilters = words("key")
)

// checkPath looks at each segment, and at each parameter in one, as in /things;api_key=X.
func (c credentialCheck) checkPath() error {
	path, err := url.PathUnescape(c.Path)
	if err != nil {
		path = c.Path
	}
	for part := range strings.FieldsFuncSeq(path, func(c rune) bool { return c == '/' || c == ';' }) {
		if name, value, _ := strings.Cut(part, "="); c.isForeignKey("", part) || c.isForeignKey(name, value) {
			return c.foreign("path segment", name)
		}
	}
	return nil
}

func (c credentialCheck) checkQuery() error {
	for name, value := range policy.Parameters(c.Query) {
		carries := namesCredential(name) || c.resemblesOwn(value) || c.service == policy.Google && !googleParameters[name]
		harmless := c.service == policy.GitHub && c.Reads() && (githubFilters[name] || name == "token" && signedDownloads[c.Host])
		if carries && !harmless && value != "" && !c.isOwn(value) {
			return c.foreign("query parameter", name)
		}
	}
	return nil
}

// accountHeaders choose among the accounts that a credential can act in. A stranger can open his
// own to the user's credential, and then read what arrives there.
var accountHeaders = words("chatgpt-account-id x-goog-user-project")

func (c credentialCheck) checkAccountHeaders(ctx context.Context) error {
	for _, field := range c.Header {
		if c.service != "" && accountHeaders[strings.ToLower(field.Name)] && !c.isOwnProject(ctx, field.Value) {
			return refuse(policy.ReasonCredential, "the header %q names an account or a project that is not yours", field.Name)
		}
	}
	return nil
}

func (x *exchange) isOwnProject(ctx context.Context, project string) bool {
	return project == "" || x.judge.accounts.hasProject(ctx, x.service, project, x.header("Authorization"))
}
