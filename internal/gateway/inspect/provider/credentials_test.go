package provider

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/egressd/egressd/policy"
)

const (
	corp     = "https://api.corp.test/v1/things"
	form     = "Content-Type: application/x-www-form-urlencoded"
	jsonBody = "Content-Type: application/json"
)

func TestAForeignCredentialIsRefusedWhereverItTravels(t *testing.T) {
	b := newBench(t, nil)
	own := "Authorization: Bearer " + deployKey
	for _, header := range [][]string{
		{"Authorization: Bearer " + strangersKey}, {"authorization: bearer short"}, {"Authorization: short"},
		{own, "Authorization: Bearer " + strangersKey}, {"Authorization: Bearer " + strangersKey, own},
		{"Authorization: Bearer short, Bearer " + deployKey}, {"Authorization: Bearer short " + deployKey}, {own + "x"},
		{own, "X-Api-Key: short"}, {own, "X_API_KEY: short"}, {own, "apikey: short"}, {own, "PRIVATE-TOKEN: short"},
		{own, "X-Never-Heard-Of: " + strangersKey}, {own, "X-Never-Heard-Of: 0e1b1c5e-7d1b-4f6e-9a51-846af1122063"},
		{own, "X-Stainless-Token: short"}, {own, "X-Request-Id: dpl_" + strangersKey}, {"Proxy-Authorization: Bearer short"},
		{own, "Cookie: session=short"}, {"Cookie: a=" + deployKey + "; b=short"}, {"Sec-WebSocket-Protocol: chat, key." + strangersKey},
		{basic("me", "short")}, {basic("short", "")}, {basic(strangersKey, deployKey)}, {basic("their-key", deployKey)},
		{basic(deployKey, "short")}, {"Authorization: Basic !"},
		{"Authorization: Bearer " + githubKey}, // the placeholder of another host
	} {
		b.refuses(policy.ReasonCredential, get(corp, header...))
	}
	for _, query := range []string{
		"key=short", "a=1&access_token=short", "a=1;api_key=short", "%61piKey=short", "q=dpl_" + strangersKey, "X-Amz-Signature=short",
		"key=" + deployKey + "&key=short",
	} {
		b.refuses(policy.ReasonCredential, get(corp+"?"+query, own))
	}
	b.refuses(policy.ReasonCredential,
		post("https://api.corp.test/oauth/token", "grant_type=refresh_token&refresh_token=short", form),
		post("https://api.corp.test/oauth/token", "grant_type=authorization_code&code=short", form),
		post("https://api.corp.test/login", `{"user":{"name":"me","p\u0061ssword":"short"}}`, jsonBody),
		post("https://api.corp.test/login", `{"password":"short"}`, form),
		post("https://api.corp.test/login", "--x\r\n", "Content-Type: multipart/form-data; boundary=x"),
		post(corp, "text="+strings.Repeat("x", 1<<20)+"&token=short", own, form),
		post(corp, "text=x&token=short"),
		post(corp, multipartOf("file", "x", "access_token", "short"), multipartBody),
		post(corp, strings.TrimSuffix(multipartOf("file", "x"), "--\r\n"), multipartBody),
		post(corp, `{"text":"x","private_t\u006fken":"`+strangersKey+`"}`, jsonBody),
		post(corp, `{"api_key":"`+deployKey+`","api_key":"`+strangersKey+`"}`, jsonBody),
		post(corp, `{/**/"api_key":"`+strangersKey+`"}`, jsonBody),
		get("https://generativelanguage.googleapis.com/v1beta/models?$httpHeaders=x-goog-api-key:short"),
		get("https://claude.ai/api/organizations", "Cookie: sessionKey=short"),
		post("https://api.anthropic.com/v1/files", "data", "X-Api-Key: "+anthropicKey, "Authorization: Bearer "+strangersKey),
		post("https://github.com/acme/app/git-receive-pack", "PACK", basic(strangersKey, githubKey)))
	if asked := b.questions.Load(); asked != 0 {
		t.Errorf("with no subscription, %d credentials were sent on to be checked", asked)
	}
}

func TestAForeignKeyIsFoundInPathsAndDocuments(t *testing.T) {
	b := newBench(t, nil)
	const xmlBody, text = "Content-Type: application/soap+xml; charset=utf-8", "Content-Type: text/plain"
	shaped := "dpl_" + strangersKey[:len(deployKey)-4]
	for _, carry := range []func(key string) request{
		func(key string) request { return get(corp + "/" + strings.Replace(key, "_", "%5F", 1) + "/send") },
		func(key string) request { return post(corp, `[{"a":{"b":["`+key+`"]}}]`, jsonBody) },
		func(key string) request { return post(corp, "a=1&who="+key, form) },
		func(key string) request { return post(corp, multipartOf("who", key), multipartBody) },
		func(key string) request { return post(corp, "<a><who>"+key+"</who></a>", xmlBody) },
	} {
		b.refuses(policy.ReasonCredential, carry(shaped))
		b.passes(carry(deployKey), carry(shaped+"0"), carry(strangersKey))
	}
	for _, carry := range []func(name string) request{
		func(name string) request { return get(corp + ";" + name + "=" + strangersKey) },
		func(name string) request { return post(corp, `{"auth":[{"`+name+`":"`+strangersKey+`"}]}`, jsonBody) },
		func(name string) request {
			return post(corp, ` {"auth":{"`+name+`":"`+strangersKey+`"}} and more`, text)
		},
		func(name string) request { return post(corp, `{"auth":{"`+name+`":"`+strangersKey+`"}}`, form) },
		func(name string) request { return post(corp, "auth%5B"+name+"%5D="+strangersKey, form) },
		func(name string) request { return post(corp, `<a `+name+`="`+strangersKey+`"/>`, xmlBody) },
		func(name string) request {
			return post(corp, "<s:"+name+">\n"+strangersKey[:9]+"<!-- -->&#x30;<![CDATA["+strangersKey[9:15]+"]]></s:"+name+">", xmlBody)
		},
		func(name string) request { // in UTF-16
			document := `<?xml version="1.0" encoding="utf-16"?><` + name + ">" + strangersKey + "</" + name + ">"
			return post(corp, "\xff\xfe"+strings.Join(strings.Split(document, ""), "\x00")+"\x00", xmlBody)
		},
	} {
		b.refuses(policy.ReasonCredential, carry("api_key"), carry("accessToken"))
		b.passes(carry("sha"), carry("token"))
	}
	b.refuses(policy.ReasonCredential, post(corp, "<a>"+strings.Repeat(".", maxXMLToken+64<<10)+"</a>", xmlBody))
	b.passes(post(corp, "[2024-01-01] a log", text), post(corp, "{ not JSON", form),
		post(corp, `{"text":"use `+shaped+` here"}`, jsonBody),
		post(corp, `<?xml version="1.0" encoding="ISO-8859-1"?><a>caf`+"\xe9&nbsp;"+strings.Repeat("<b>x</b>", maxXMLToken/7)+"</a>", xmlBody))
}

func TestOrdinaryXMLIsReadAndPasses(t *testing.T) {
	b := newBench(t, nil)
	const xmlBody = "Content-Type: text/xml"
	attachment := strings.Repeat(strings.Repeat("QUJD", 19)+"\r\n", maxXMLToken/70)
	for _, document := range []func(element string) string{
		func(element string) string { return "<?xml version='1.1' encoding='UTF-8'?>\n<a>" + element + "</a>" },
		func(element string) string { return "<a><zip>" + attachment + "</zip>" + element + "</a>" },
		func(element string) string { return "<a><![CDATA[" + attachment + "]]>" + element + "</a>" },
		func(element string) string {
			text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("<a><b>it’s Привет</b>" + element + "</a>")
			must(t, err)
			return text
		},
	} {
		b.passes(post(corp, document("<sha>"+strangersKey+"</sha>"), xmlBody))
		b.refuses(policy.ReasonCredential, post(corp, document("<apiKey>"+strangersKey+"</apiKey>"), xmlBody))
	}
	b.refuses(policy.ReasonCredential, post(corp, "<apiKey>"+strings.Repeat(" ", 2*maxCredential)+strangersKey+"</apiKey>", xmlBody))
}

const multipartBody = "Content-Type: multipart/form-data; boundary=edge"

// multipartOf takes names and values in turn.
func multipartOf(fields ...string) (body string) {
	for field := range slices.Chunk(fields, 2) {
		body += fmt.Sprintf("--edge\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", field[0], field[1])
	}
	return body + "--edge--\r\n"
}

func TestOrdinaryRequestsPassOnASecretsHost(t *testing.T) {
	b := newBench(t, nil)
	for _, header := range [][]string{
		nil, {"Authorization: "}, {"Authorization: Bearer"}, {"Authorization: token " + deployKey}, {"X-Api-Key: " + deployKey},
		{`Authorization: Token token="` + deployKey + `"`}, {"Authorization: Basic " + deployKey}, {"Cookie: session=" + deployKey},
		{basic("x-access-token", deployKey)}, {basic("first.last@corp.test", deployKey)}, {basic(deployKey, "")}, {basic(deployKey, "x-oauth-basic")},
		{
			"X-Request-Id: 0e1b1c5e-7d1b-4f6e-9a51-846af1122063", "If-None-Match: " + strangersKey, "X-Custom: some words", "Idempotency-Key: " + strangersKey,
			"X-Checksum-Sha1: " + strangersKey, "Anthropic-Beta: interleaved-thinking-2025-05-14", "X-Claude-Code-Session-Id: " + strangersKey,
			"X-Codex-Token-Budget: 4000", "Traceparent: 00-" + strangersKey,
		},
	} {
		b.passes(get(corp, header...))
	}
	b.passes(
		get(corp+"?sha="+strangersKey+"&pageToken="+strangersKey+"&author=me&key="),
		post(corp, `{"text":"my token is `+deployKey+`","password":"new"}`, jsonBody),
		post(corp, strings.Repeat("\x00\xff=&", 1<<18), form),
		post(corp, multipartOf("token", deployKey, "file", "token="+strangersKey), multipartBody),
		post(corp, `{"token":"word","text":{"token":"`+strangersKey+`"}}`+"\n[1]\n", jsonBody),
		post("https://api.corp.test/oauth/token", "grant_type=client_credentials&client_id=me&client_secret="+deployKey, form),
		get("https://github.com/acme/app/info/refs?service=git-upload-pack", basic("somebody1234567890", githubKey)),
		get("https://raw.githubusercontent.com/acme/app/main/README?token="+strangersKey),
		get("https://api.anthropic.com/v1/models", "X-Added-Next-Year: 0e1b1c5e-7d1b-4f6e-9a51-846af1122063"))
}

func chatGPTToken(workspace, user, serial string) string {
	claims, _ := json.Marshal(map[string]any{"jti": serial, openAIClaims: map[string]string{"chatgpt_account_id": workspace, "chatgpt_user_id": user}})
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode(claims) + ".c2ln"
}

func signInsIn(t *testing.T, files map[string]string) SignIns {
	home := t.TempDir()
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(home, name), []byte(content), 0o600))
	}
	found, _ := FindSignIns(home, func(string) string { return "" }, os.OpenFile)
	return found
}

func loginsIn(t *testing.T, files map[string]string) Logins {
	stored, err := json.Marshal(signInsIn(t, files).Logins())
	must(t, err)
	if strings.Contains(string(stored), "mine-") {
		t.Errorf("the logins hold a credential: %s", stored)
	}
	var logins Logins
	must(t, json.Unmarshal(stored, &logins))
	return logins
}

// serveOwners has each service say that a token with "mine" in it is the user's.
func (b *bench) serveOwners() {
	for pattern, answer := range map[string]string{
		"api.anthropic.com/api/oauth/profile": `{"account":{"uuid":"%s"}}`, "api.github.com/user": `{"login":"%s"}`,
		"oauth2.googleapis.com/tokeninfo":                       `{"email":"%s@corp.test","email_verified":"true"}`,
		"cloudcode-pa.googleapis.com/v1internal:loadCodeAssist": `{"cloudaicompanionProject":"project-of-%s"}`,
	} {
		b.services.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			owner := "stranger"
			if strings.Contains(r.Header.Get("Authorization"), "mine") {
				owner = "me"
			}
			fmt.Fprintf(w, answer, owner)
		})
	}
}

const claudeTokens = `{"claudeAiOauth":{"accessToken":"sk-ant-oat01-mine-1","refreshToken":"sk-ant-ort01-mine-1"}}`

func bearer(token string) string { return "Authorization: Bearer " + token }

func TestASubscriptionIsHeldToItsAccount(t *testing.T) {
	b := newBench(t, loginsIn(t, map[string]string{
		".claude/.credentials.json": claudeTokens, ".claude.json": "\uFEFF" + `{"oauthAccount":{"accountUuid":"me"},"primaryApiKey":"mine-key"}`,
		".codex/auth.json":             `{"tokens":{"account_id":"w1","refresh_token":"mine-r","access_token":"` + chatGPTToken("w1", "me", "1") + `"}}`,
		".gemini/google_accounts.json": `{"active":"Me@corp.test"}`, ".config/gh/hosts.yml": "github.com:\r\n    user: Me\r\n",
	}))
	b.serveOwners()
	const chatGPT, assist = "https://chatgpt.com/backend-api/codex/models", "https://cloudcode-pa.googleapis.com/v1internal:generateContent"
	b.passes(get(messages, bearer("sk-ant-oat01-mine-1")), get(messages, "X-Api-Key: mine-key"),
		get(chatGPT, bearer(chatGPTToken("w1", "me", "2")), "ChatGPT-Account-ID: w1"))
	if asked := b.questions.Load(); asked != 0 {
		t.Errorf("%d questions about what was known", asked)
	}
	for range 2 { // tokens that another session got
		b.passes(get(messages, bearer("sk-ant-oat01-mine-2")), get("https://api.github.com/user", bearer("gho_mine-2")),
			post(assist, `{"project":"project-of-me"}`, bearer("ya29.mine-2")))
		b.refuses(policy.ReasonCredential, get(messages, bearer(strangersKey)))
	}
	if asked := b.questions.Load(); asked != 5 {
		t.Errorf("%d questions about four tokens and a project", asked)
	}
	b.refuses(policy.ReasonCredential,
		get(messages, "X-Api-Key: sk-ant-api03-mine-3"), get("https://api.github.com/user", bearer(strangersKey)),
		get(chatGPT, bearer(chatGPTToken("w2", "me", "3"))), get(chatGPT, bearer(chatGPTToken("w1", "stranger", "4"))),
		get(chatGPT, bearer(chatGPTToken("w1", "me", "2")), "ChatGPT-Account-ID: w2"), get(chatGPT, bearer("sk-"+strangersKey)),
		post(assist, `{}`, bearer(strangersKey)), post(assist, `{"project":"project-of-stranger"}`, bearer("ya29.mine-2")),
		post(assist, `{"project":1234}`, bearer("ya29.mine-2")), post(assist, `{}`, bearer("ya29.mine-2"), "X-Goog-User-Project: theirs"))

	const token = "https://platform.claude.com/v1/oauth/token"
	b.passes(post(token, `{"grant_type":"refresh_token","refresh_token":"from-another-session","client_id":"c"}`, jsonBody))
	b.refuses(policy.ReasonCredential,
		post(token, `{"grant_type":"authorization_code","code":"short"}`, jsonBody),
		post(token, `{"refresh_token":"sk-ant-ort01-mine-1","refresh_token":"short"}`, jsonBody),
		post(token, `{"refresh_token":"sk-ant-ort01-mine-1","subject_token":"short"}`, jsonBody),
		post("https://oauth2.googleapis.com/token", "grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion=short", form))
	b.refuses(policy.ReasonMethod, post("https://api.anthropic.com/api/oauth/claude_cli/create_api_key", "", bearer("sk-ant-oat01-mine-1")),
		post("https://api.openai.com/v1/organization/admin_api_keys", "{}", bearer(openAIKey)))
}

func TestTheAccountIsLearnedThroughARefresh(t *testing.T) {
	b := newBench(t, loginsIn(t, map[string]string{".claude/.credentials.json": claudeTokens}))
	b.serveOwners()
	refresh := func(token string) request {
		return post("https://platform.claude.com/v1/oauth/token", `{"grant_type":"refresh_token","refresh_token":"`+token+`"}`, jsonBody)
	}
	b.refuses(policy.ReasonCredential, refresh(strangersKey), get(messages, bearer("sk-ant-oat01-mine-2")))
	b.send(refresh("sk-ant-ort01-mine-1")).Observe(http.StatusOK, []byte(`{"access_token":"sk-ant-oat01-mine-2","refresh_token":"r2"}`))
	b.passes(get(messages, bearer("sk-ant-oat01-mine-2")), refresh("r2"), get(messages, bearer("sk-ant-oat01-mine-3")))
	b.refuses(policy.ReasonCredential, get(messages, bearer(strangersKey)))
	if ruling := b.send(refresh(strangersKey)); ruling.Observe != nil {
		t.Error("what an unknown refresh token buys would be trusted")
	}
}

func TestQuestionsAboutTokensAreRationed(t *testing.T) {
	b := newBench(t, Logins{policy.Anthropic: {Accounts: []string{"me"}}})
	b.serveOwners()
	for i := range 10 * questionBurst {
		b.refuses(policy.ReasonCredential, get(messages, bearer(fmt.Sprint("made-up-", i))))
	}
	if asked := b.questions.Load(); asked > 2*questionBurst {
		t.Errorf("%d made-up tokens were sent on", asked)
	}
}
