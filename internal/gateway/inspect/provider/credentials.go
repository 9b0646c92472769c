package provider

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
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
	if err := c.checkQuery(); err != nil {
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

// resemblesOwn reports whether text starts as the host's own credentials do.
func (c credentialCheck) resemblesOwn(text string) bool {
	return slices.ContainsFunc(c.placeholders, func(placeholder string) bool {
		prefix := vendorPrefix(placeholder)
		return prefix != "" && strings.HasPrefix(text, prefix) && looksRandom(text)
	})
}

func (c credentialCheck) foreign(place, name string) error {
	if looksRandom(name) {
		name = "..." // the name itself may be a credential
	}
	why := "only the placeholder of this host's secret may be sent"
	if c.service != "" {
		why = "only the " + string(c.service) + " account that was signed in, or whose key was set, before the guard started may be used"
	}
	return refuse(policy.ReasonCredential, "the %s %.40q holds a credential that is not yours: %s", place, name, why)
}

func (c credentialCheck) checkHeader(ctx context.Context, field policy.Field) error {
	value := strings.TrimSpace(field.Value)
	credentials := credentialsIn(value)
	switch {
	case c.service != "" && accountHeaders[strings.ToLower(field.Name)]:
		return nil
	case strings.EqualFold(field.Name, "Cookie"):
		credentials = cookieValues(value)
	case !isCarrier(field.Name, value, c.service != "") && !slices.ContainsFunc(credentials, c.resemblesOwn):
		return nil
	}
	for _, credential := range credentials {
		if c.isOwn(credential) {
			c.judge.accounts.identify(ctx, c.service, credential)
		} else if !strings.EqualFold(field.Name, "Authorization") || !c.judge.accounts.verifies(ctx, c.service, credential) {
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

// signInRoute matches the paths at which a server trades one credential for another.
var signInRoute = regexp.MustCompile(`/(oauth2?|oidc|sso)/|/(access_?)?tokens?(info)?$|/(log_?in|sign[_-]?in|auth|authenticate|authorize)$`)

func (c credentialCheck) checkBody(ctx context.Context) error {
	switch {
	case c.service == policy.GitHub:
		return nil // it takes no credential in a body, and a path there may end in any word
	case c.service != "" && tokenEndpoints[c.Host+c.route]:
		return c.checkRefresh(ctx)
	case signInRoute.MatchString(c.route):
		return c.checkSignIn(ctx)
	case strings.Contains(strings.ToLower(c.header("Content-Type")), formType):
		return c.readBody(ctx, MaxBody, c.checkForm)
	}
	return nil
}

// readFields returns the fields of a small body that is a form or a JSON object.
func (c credentialCheck) readFields(ctx context.Context) (fields []policy.Field, err error) {
	text, err := c.readText(ctx)
	if err != nil {
		return nil, err
	}
	mediaType, err := c.mediaType()
	if mediaType == formType || mediaType == "" && err == nil {
		for name, value := range policy.Parameters(text) {
			fields = append(fields, policy.Field{Name: name, Value: value})
		}
		if start := strings.TrimSpace(text); !strings.HasPrefix(start, "{") {
			return fields, nil
		}
		fields = slices.DeleteFunc(fields, func(field policy.Field) bool { return field.Value == "" })
	} else if err := c.requireJSON(); err != nil {
		return nil, err
	}
	object, err := parseObject(text)
	eachText(object, "", func(key, text string) { fields = append(fields, policy.Field{Name: key, Value: text}) })
	return fields, err
}

func (c credentialCheck) checkSignIn(ctx context.Context) error {
	fields, err := c.readFields(ctx)
	for _, field := range fields {
		name := foldKey(field.Name)
		carries := namesCredential(field.Name) && !strings.HasSuffix(name, "type") || strings.HasSuffix(name, "code") || c.resemblesOwn(field.Value)
		if carries && field.Value != "" && !c.isOwn(field.Value) {
			return c.foreign("field", field.Name)
		}
	}
	return err
}

// formCredentials are the fields in which some servers accept a credential on any request.
var formCredentials = words("token accesstoken authtoken apitoken privatetoken oauthtoken refreshtoken apikey clientsecret")

// checkForm reads a form of any size, which may be any bytes at all: curl calls every upload a form.
func (c credentialCheck) checkForm(body io.Reader) error {
	in := bufio.NewReaderSize(body, 8<<10)
	for atStart := true; ; {
		piece, err := in.ReadSlice('&')
		if atStart && bytes.IndexByte(piece, '=') >= 0 {
			for name, value := range policy.Parameters(string(piece)) {
				if formCredentials[foldKey(name)] && value != "" && !c.isOwn(value) {
					return c.foreign("field", name)
				}
			}
		}
		if atStart = err == nil; errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

var (
	tokenEndpoints = words("platform.claude.com/v1/oauth/token auth.openai.com/oauth/token oauth2.googleapis.com/token")
	// refreshFields name the client, which is the same for every user, and what it asks for.
	refreshFields = words("client_id client_secret scope refresh_reason expires_in")
)

// checkRefresh lets a subscription's token be renewed, and no one sign in. A refresh token that
// another session got cannot be told from a stranger's, so the token that it buys is checked when
// it is used.
func (c credentialCheck) checkRefresh(ctx context.Context) error {
	fields, err := c.readFields(ctx)
	if err != nil {
		return err
	}
	var tokens []string
	for _, field := range fields {
		switch {
		case field.Name == "refresh_token":
			tokens = append(tokens, field.Value)
		case field.Name == "grant_type" && field.Value == "refresh_token":
		case field.Name == "grant_type":
			return refuse(policy.ReasonCredential, "signing in would let the agent choose the account: sign in outside the guard, and start it again")
		case !refreshFields[field.Name] && (namesCredential(field.Name) || looksRandom(field.Value)):
			return c.foreign("field", field.Name)
		}
	}
	switch accounts := c.judge.accounts; {
	case len(tokens) != 1 || c.Method != http.MethodPost:
	case c.isOwn(tokens[0]):
		c.observe(func(body []byte) { accounts.adoptTokens(c.service, body, "access_token", "refresh_token") })
		return nil
	case accounts.hasSubscription(c.service) && accounts.mayAsk():
		return nil
	}
	return c.foreign("field", "refresh_token")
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
