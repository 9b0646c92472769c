package provider

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// This file checks the requests that trade one credential for another: to sign in, or to renew a token.

// signInRoute matches the paths at which a server trades one credential for another.
var signInRoute = regexp.MustCompile(`/(oauth2?|oidc|sso)/|/(access_?)?tokens?(info)?$|/(log_?in|sign[_-]?in|auth|authenticate|authorize)$`)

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
