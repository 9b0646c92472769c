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
	"strings"

	"github.com/egressd/egressd/policy"
)

// This file finds credentials in the fields of an ordinary request's body.

func (c credentialCheck) checkBody(ctx context.Context) error {
	switch contentType := strings.ToLower(c.header("Content-Type")); {
	case c.service == policy.GitHub:
		return nil // it takes no credential in a body, and a path there may end in any word
	case c.service != "" && tokenEndpoints[c.Host+c.route]:
		return c.readText(ctx, c.checkRefresh)
	case signInRoute.MatchString(c.route):
		return c.readText(ctx, c.checkSignIn)
	case c.service != "" && strings.Contains(contentType, formType):
		return c.readBody(ctx, MaxBody, c.checkForm)
	case c.service != "":
		return nil // these services take no credential in another kind of body
	case strings.Contains(contentType, formType), contentType == "" && c.Method == http.MethodPost:
		// Some servers take a POST with no type for a form, and many take either for JSON.
		if err := c.readBody(ctx, MaxBody, c.checkForm); err != nil {
			return err
		}
		return c.checkIfJSON(ctx)
	case strings.Contains(contentType, "multipart/"):
		return c.readBody(ctx, MaxBody, c.checkParts)
	case jsonType.MatchString(contentType):
		return c.readBody(ctx, MaxBody, c.checkJSON)
	case c.Method != http.MethodPost: // a file that is stored may be of any size, and malformed
	case xmlType.MatchString(contentType):
		return c.readBody(ctx, MaxBody, c.checkXML)
	case strings.Contains(contentType, "text/plain"):
		return c.checkIfJSON(ctx)
	}
	return nil
}

// formCredentials are the fields in which some servers accept a credential on any request.
var formCredentials = words("token accesstoken authtoken apitoken privatetoken oauthtoken refreshtoken apikey clientsecret")

// isForeignKey judges a field that may well hold ordinary data, such as one deep in a document.
// There a "token" is usually a cursor or an object's id, and counts only by its shape.
func (c credentialCheck) isForeignKey(name, value string) bool {
	if len(value) < minKeyLength {
		return false
	}
	name = foldKey(name)
	return (formCredentials[name] && name != "token" && looksRandom(value) || c.hasOwnShape(value)) && !c.isOwn(value)
}

// isForeignField judges a field of a form. Servers read a name such as auth[api_key] as a nested one.
func (c credentialCheck) isForeignField(name, value string) bool {
	inner := strings.TrimRight(name, "[]")
	inner = inner[strings.LastIndexAny(inner, "[.")+1:]
	return value != "" && formCredentials[foldKey(name)] && !c.isOwn(value) || c.isForeignKey(inner, value)
}

// checkForm reads a form of any size, which may be any bytes at all: curl calls every upload a form.
func (c credentialCheck) checkForm(body io.Reader) error {
	in := bufio.NewReaderSize(body, 8<<10)
	for atStart := true; ; {
		piece, err := in.ReadSlice('&')
		if atStart && bytes.IndexByte(piece, '=') >= 0 {
			for name, value := range policy.Parameters(string(piece)) {
				if c.isForeignField(name, value) {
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

// maxCredential bounds what is kept of a field.
const maxCredential = 32 << 10

// checkParts is checkForm for a multipart body.
func (c credentialCheck) checkParts(body io.Reader) error {
	_, parameters, err := mime.ParseMediaType(c.header("Content-Type"))
	if err != nil {
		return err
	}
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives an error that only wraps EOF
			return nil
		} else if err != nil {
			return err
		}
		value, err := io.ReadAll(io.LimitReader(part, maxCredential))
		if err != nil {
			return err
		}
		for _, disposition := range part.Header.Values("Content-Disposition") {
			_, parameters, err := mime.ParseMediaType(disposition)
			if err != nil {
				return err
			}
			if c.isForeignField(parameters["name"], string(value)) {
				return c.foreign("field", parameters["name"])
			}
		}
	}
}

// jsonType leaves out the types of streams, such as application/x-ndjson and application/grpc+json.
var jsonType = regexp.MustCompile(`(^|,) *(application|text)/(x-|vnd\.[^;]*\+)?json(request)? *(;|,|$)`)

// checkJSON reads any number of JSON values.
func (c credentialCheck) checkJSON(body io.Reader) error {
	for r := newJSONReader(body); ; {
		if _, err := r.peekOrEnd(); errors.Is(err, io.EOF) {
			return nil
		}
		if err := c.checkValue(r, ""); err != nil {
			return err
		}
	}
}

// checkValue reads a value that stands below the key name.
func (c credentialCheck) checkValue(r *jsonReader, name string) error {
	switch first, _ := r.peek(); first {
	case '[':
		return r.array(func() error { return c.checkValue(r, name) })
	case '{':
		return r.sequence('{', '}', func() error {
			key, _, err := r.text(maxKeyLength)
			if err := cmp.Or(err, r.expect(':')); err != nil {
				return err
			}
			return c.checkValue(r, key)
		})
	case '"':
		value, _, err := r.text(maxCredential)
		// Many servers read the top level as they do a form.
		if c.isForeignKey(name, value) || r.depth == 1 && c.isForeignField(name, value) && looksRandom(value) {
			return c.foreign("field", name)
		}
		return err
	}
	return r.skip()
}

// checkIfJSON reads a body of another type for as long as it is JSON. Text that starts in another
// way is not held back, as it may be a stream.
func (c credentialCheck) checkIfJSON(ctx context.Context) error {
	if c.header("Content-Encoding") == "" {
		if first, err := newJSONReader(c.body.fromStart()).peekOrEnd(); errors.Is(err, io.EOF) || err == nil && first != '{' && first != '[' {
			return nil
		}
	}
	if err := c.readBody(ctx, MaxBody, c.checkJSON); !errors.Is(err, errNotJSON) {
		return err
	}
	return nil
}
