package provider

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// This file says where in a request a credential may travel. A header that is not known to be
// harmless counts as a carrier as soon as its name or its value looks the part.

// minKeyLength is the shortest run of letters and digits that looks like a key.
const minKeyLength = 16

var (
	// plainHeaders are defined to carry something else.
	plainHeaders = words(
		"accept accept-charset accept-encoding accept-language baggage cache-control connection content-digest content-disposition",
		"content-encoding content-language content-length content-md5 content-range content-type date digest etag expect host",
		"idempotency-key if-match if-modified-since if-none-match if-range if-unmodified-since keep-alive origin pragma prefer priority",
		"range referer te traceparent tracestate transfer-encoding upgrade user-agent via",
		"sec-websocket-extensions sec-websocket-key sec-websocket-version last-event-id git-protocol sentry-trace b3",
		"x-idempotency-key x-amz-content-sha256 x-goog-api-client graphql-features time-zone",
		// The agents name their own conversations with these.
		"session-id thread-id mcp-session-id x-claude-code-session-id x-agent-task-id x-client-session-id vscode-sessionid vscode-machineid",
		"openai-organization openai-project")
	// plainFamilies start or end the names with which clients describe themselves and trace requests.
	plainFamilies = regexp.MustCompile(`^(anthropic|x-claude|x-cc|x-stainless|openai|x-openai|oai|x-oai|x-codex|x-gemini|copilot|x-copilot|editor|` +
		`x-github|sec-ch|sec-fetch|grpc|connect|x-b3|npm)-|(request|correlation|trace|span|interaction)-?id$|-version$|checksum|sha256`)
	// storedHeaders may carry a stranger's credential, but servers also store them or show them to others.
	storedHeaders = regexp.MustCompile(`^(from|slug|forwarded)$|^(accept|access-control|content|if|sec|x-amz-meta|x-forwarded)-`)

	credentialWords = words("auth authorization authentication bearer cookie credential credentials jwt key keys otp pass passwd",
		"password pat pwd secret session sessionid sid sig signature assertion apikey accesskey")
	credentialEnding = regexp.MustCompile(`(token|secret|apikey|password)$`)
	// cursorWords mark a token that says where a list goes on.
	cursorWords = words("page next continuation pagination cursor sync max idempotency sort partition")
	wordBreaks  = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z]+`)

	longRun = regexp.MustCompile(fmt.Sprintf(`[A-Za-z0-9_+=-]{%d,}`, minKeyLength))
	uuid    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	// wrapping matches the ways of writing one credential in a header, such as `Bearer X` and `Token token="X"`.
	wrapping = regexp.MustCompile(`^(?:[A-Za-z-]{1,20} +)?(?:[A-Za-z_]{1,20}="?([^\s",;=][^\s",;]*)"?|([^\s",;]+))$`)
)

// namesCredential reports whether a header, a parameter or a field is named as credentials are.
func namesCredential(name string) bool {
	var found bool
	for _, word := range wordBreaks.FindAllString(name, -1) {
		word = strings.ToLower(word)
		if cursorWords[word] {
			return false
		}
		found = found || credentialWords[word] || credentialEnding.MatchString(word)
	}
	return found || credentialWords[foldKey(name)]
}

// looksRandom reports whether text holds a run that could be a key, as no word or version does.
func looksRandom(text string) bool {
	return slices.ContainsFunc(longRun.FindAllString(text, -1), func(run string) bool {
		return len(run) >= 24 || strings.ContainsAny(run, "0123456789")
	})
}

// MayHoldSecret reports whether a secret's value may be put in a header. In one that describes the
// request it may not, as a server could store the value there, or quote a part of it.
func MayHoldSecret(name string) bool {
	if name = foldHeader(name); name == "authorization" {
		return true // nearly every time, which spares the patterns
	}
	return !plainHeaders[name] && !storedHeaders.MatchString(name) && (!plainFamilies.MatchString(name) || namesCredential(name))
}

// foldHeader gives one spelling to the names that some server takes for the same.
func foldHeader(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

// isCarrier reports whether a header's value must be one of the user's own credentials. knownService
// says that the host's credentials are known to be no UUIDs.
func isCarrier(name, value string, knownService bool) bool {
	switch name = foldHeader(name); {
	case plainHeaders[name]:
		return false
	case plainFamilies.MatchString(name):
		return namesCredential(name) && strings.Trim(value, "0123456789") != ""
	default:
		return namesCredential(name) || looksRandom(value) && (!knownService || !uuid.MatchString(value))
	}
}

var (
	// A filler stands in one half of Basic where the other half is the credential.
	passwordFillers = []string{"", "x", "X", "x-oauth-basic", "api_token"}
	userFillers     = words("x-access-token x-token-auth gitlab-ci-token oauth2accesstoken __token__ _token token apikey api_key key pat")
	githubLoginName = regexp.MustCompile(`^[A-Za-z0-9-]{1,39}$`) // shorter than any token
)

// basicPair returns the "user:password" in a Basic header.
func basicPair(value string) (pair string, isBasic bool) {
	scheme, rest, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "basic") {
		return "", false
	}
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(rest))
	return string(decoded), err == nil
}

// credentialsIn returns the credentials in a carrier's value. What it cannot take apart, it returns whole.
func credentialsIn(value string, service policy.Service) []string {
	pair, isBasic := basicPair(value)
	user, password, _ := strings.Cut(pair, ":")
	isName := userFillers[user] || !looksRandom(user) && !namesCredential(user) || service == policy.GitHub && githubLoginName.MatchString(user)
	switch {
	case isBasic && user+password == "":
		return nil
	case isBasic && slices.Contains(passwordFillers, password):
		return []string{user}
	case isBasic && isName:
		return []string{password}
	case isBasic: // some servers read the key from the user name, whatever the password
		return []string{user, password}
	case value == "" || strings.EqualFold(value, "bearer") || strings.EqualFold(value, "token"):
		return nil
	}
	if parts := wrapping.FindStringSubmatch(value); parts != nil {
		return []string{parts[1] + parts[2]}
	}
	return []string{value}
}

// vendorPrefix returns how a placeholder starts, such as "sk-" or "ghp_", or "" if it has no such start.
func vendorPrefix(placeholder string) string {
	if end := strings.IndexAny(placeholder, "-_"); end >= 2 && end <= 8 {
		return placeholder[:end+1]
	}
	return ""
}
