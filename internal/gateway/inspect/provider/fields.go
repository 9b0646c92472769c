package provider

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// This file finds credentials in bodies: in forms, and in what is sent to sign in.

// signInRoute matches the paths at which a server trades one credential for another.
var signInRoute = regexp.MustCompile(`/(oauth2?|oidc|sso)/|/(access_?)?tokens?(info)?$|/(log_?in|sign[_-]?in|auth|authenticate|authorize)$`)

func (c credentialCheck) checkBody(ctx context.Context) error {
	switch contentType := strings.ToLower(c.header("Content-Type")); {
	case c.service == policy.GitHub:
		return nil // it takes no credential in a body, and a path there may end in any word
	case c.service != "" && tokenEndpoints[c.Host+c.route]:
		return c.readText(ctx, c.checkRefresh)
	case signInRoute.MatchString(c.route):
		return c.readText(ctx, c.checkSignIn)
	case strings.Contains(contentType, formType):
		return c.readBody(ctx, MaxBody, c.checkForm)
	case c.service != "":
		return nil // these services take no credential in another kind of body
	case contentType == "" && c.Method == http.MethodPost: // some servers take that for a form
		return c.readBody(ctx, MaxBody, c.checkForm)
	case strings.Contains(contentType, "multipart/"):
		return c.readBody(ctx, MaxBody, c.checkParts)
	case jsonType.MatchString(contentType):
		return c.readBody(ctx, MaxBody, c.checkMembers)
	}
	return nil
}

// fieldsIn returns the fields of a body that is a form or a JSON object.
func (c credentialCheck) fieldsIn(text string) (fields []policy.Field, err error) {
	if text == "" {
		return nil, nil
	}
	mediaType, err := c.mediaType()
	if mediaType == formType || mediaType == "" && err == nil {
		for name, value := range policy.Parameters(text) {
			if fields = append(fields, policy.Field{Name: name, Value: value}); len(fields) > maxValues {
				return nil, errTooManyValues
			}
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

func (c credentialCheck) checkSignIn(text string) error {
	fields, err := c.fieldsIn(text)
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

// maxCredential bounds what is kept of a field that is named as a credential.
const maxCredential = 32 << 10

// checkParts is checkForm for a multipart body.
func (c credentialCheck) checkParts(body io.Reader) error {
	_, parameters, err := mime.ParseMediaType(c.header("Content-Type"))
	if err != nil {
		return err
	}
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { // a body that is cut short gives an error that only wraps EOF
			return nil
		} else if err != nil {
			return err
		}
		for _, disposition := range part.Header.Values("Content-Disposition") {
			_, parameters, err := mime.ParseMediaType(disposition)
			if err != nil {
				return err
			}
			if name := parameters["name"]; formCredentials[foldKey(name)] {
				value, err := io.ReadAll(io.LimitReader(part, maxCredential))
				if err != nil || len(value) > 0 && !c.isOwn(string(value)) {
					return cmp.Or(err, c.foreign("field", name))
				}
			}
		}
	}
}

// jsonType leaves out the types of streams, such as application/x-ndjson and application/grpc+json.
var jsonType = regexp.MustCompile(`(^|,) *(application|text)/(x-|vnd\.[^;]*\+)?json(request)? *(;|,|$)`)

// checkMembers is checkForm for the top level of JSON, which many servers read as they do a form.
// A "token" there is often no credential, so only a value that looks like a key counts.
func (c credentialCheck) checkMembers(body io.Reader) error {
	r := newJSONReader(body)
	for {
		first, err := r.peekOrEnd()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case first == '{':
			err = r.sequence('{', '}', func() error { return c.checkMember(r) })
		default:
			err = r.skip()
		}
		if err != nil {
			return err
		}
	}
}

func (c credentialCheck) checkMember(r *jsonReader) error {
	name, _, err := r.text(maxKeyLength)
	if err := cmp.Or(err, r.expect(':')); err != nil {
		return err
	}
	if first, _ := r.peek(); first != '"' || !formCredentials[foldKey(name)] {
		return r.skip()
	}
	value, _, err := r.text(maxCredential)
	if err == nil && looksRandom(value) && !c.isOwn(value) {
		return c.foreign("field", name)
	}
	return err
}

var (
	tokenEndpoints = words("platform.claude.com/v1/oauth/token auth.openai.com/oauth/token oauth2.googleapis.com/token")
	// refreshFields name the client, which is the same for every user, and what it asks for.
	refreshFields = words("client_id client_secret scope refresh_reason expires_in")
)

// checkRefresh lets a subscription's token be renewed, and no one sign in. A refresh token that
// another session got cannot be told from a stranger's, so the token that it buys is checked when
// it is used.
func (c credentialCheck) checkRefresh(text string) error {
	fields, err := c.fieldsIn(text)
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
			return refuse(policy.ReasonCredential, "signing in would let the agent choose the account. %s", signInAdvice)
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
