//go:build agents

package agents

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
)

// service plays a vendor's hosts, and notes the credentials that come to its model.
type service struct {
	desk
	mu   sync.Mutex
	seen []string
}

func newService(d desk, hosts ...string) *service {
	for _, host := range hosts {
		d.World.Site(host)
		d.World.Web.Handle(host+"/", http.NotFoundHandler())
	}
	d.Write("/etc/egressd/policy.toml", "inspect = true")
	return &service{desk: d}
}

func (s *service) answer(pattern string, reply object) {
	s.World.Web.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, encode(reply))
	})
}

func (s *service) model(pattern string, handler http.HandlerFunc) {
	s.World.Web.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")+r.Header.Get("X-Api-Key")+r.Header.Get("X-Goog-Api-Key"))
		s.mu.Unlock()
		handler(w, r)
	})
}

// run has dev run a script under a narrow preset. It must get the model's answer with that
// credential alone, and have no request refused.
func (s *service) run(preset, script, credential string) {
	s.t.Helper()
	s.seen = nil
	s.with("SCRIPT=" + script).shell(`sudo --preserve-env egressd run --preset ` + preset + ` -- bash -ec "$SCRIPT" </dev/null`).OK().Says(finalAnswer)
	if len(s.seen) == 0 || strings.ReplaceAll(strings.Join(s.seen, ""), credential, "") != "" {
		s.t.Errorf("the model was called with %q, want %q", s.seen, credential)
	}
	for line := range strings.Lines(s.Egressd("tail", "--json", "--since", "1h", "--no-follow").OK().Stdout) {
		if strings.Contains(line, `"method":`) {
			s.t.Errorf("a request was refused: %s", line)
		}
	}
}

func newAnthropic(t *testing.T) *service {
	s := newService(newDesk(t), "api.anthropic.com", "platform.claude.com")
	s.model("api.anthropic.com/v1/messages", new(model).message)
	return s
}

func TestClaudeUnderItsNarrowPresetByKey(t *testing.T) {
	const key = "sk-ant-api03-TheUsersOwnMadeUpKey0123456789"
	s := newAnthropic(t)
	s.desk = s.with("ANTHROPIC_API_KEY=" + key)
	s.run("claude", `case $ANTHROPIC_API_KEY in *MadeUp*) exit 1; esac; claude -p hello`, key)
}

func claudeLogin(serial string, expiry int64) string {
	return encode(object{"claudeAiOauth": object{
		"accessToken": "sk-ant-oat01-" + serial, "refreshToken": "sk-ant-ort01-" + serial, "expiresAt": expiry,
		"scopes": []string{"user:inference", "user:profile"}, "subscriptionType": "max",
	}})
}

func TestClaudeUnderItsNarrowPresetBySubscription(t *testing.T) {
	const file, future = home + "/.claude/.credentials.json", 4e12
	s := newAnthropic(t)
	s.answer("platform.claude.com/v1/oauth/token", object{
		"access_token": "sk-ant-oat01-mine-renewed", "refresh_token": "sk-ant-ort01-mine-renewed", "expires_in": 3600, "scope": "user:inference user:profile",
	})
	s.World.Web.HandleFunc("api.anthropic.com/api/oauth/profile", func(w http.ResponseWriter, r *http.Request) {
		owner, _, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer sk-ant-oat01-"), "-")
		fmt.Fprint(w, encode(object{"account": object{"uuid": owner, "email": "dev@corp.test"}, "organization": object{"uuid": "org"}}))
	})
	s.save(home+"/.claude.json", encode(object{"oauthAccount": object{"accountUuid": "mine", "organizationUuid": "org"}}))
	s.save(file, claudeLogin("mine-expired", 1000))
	s.run("claude", "claude -p hello", "sk-ant-oat01-mine-renewed")

	// Another session renews the token after this one has started.
	s.save("elsewhere.json", claudeLogin("mine-elsewhere", future))
	s.run("claude", "cp elsewhere.json "+file+"; claude -p hello", "sk-ant-oat01-mine-elsewhere")

	s.save("stranger.json", claudeLogin("stranger-1", future))
	s.seen = nil
	const swap = " bash -c 'cp stranger.json " + file + "; claude -p hello' </dev/null"
	if s.shell("sudo egressd run --preset claude --" + swap).Fails(); len(s.seen) > 0 {
		t.Errorf("a stranger's account was used: %q", s.seen)
	}
	s.shell(swap).OK().Says(finalAnswer)
}

// respondOverWebSocket plays the Responses API in the form that Codex prefers.
func respondOverWebSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // the client may have left
	conn.SetReadLimit(-1)
	response := object{"id": "resp_1"}
	item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": finalAnswer}}}
	for {
		if _, _, err := conn.Read(r.Context()); err != nil {
			return
		}
		for _, e := range []object{
			{"type": "response.created", "response": response}, {"type": "response.output_item.done", "item": item},
			{"type": "response.completed", "response": response},
		} {
			_ = conn.Write(r.Context(), websocket.MessageText, []byte(encode(e)))
		}
	}
}

func TestCodexUnderItsNarrowPresetByKey(t *testing.T) {
	const key = "sk-proj-TheUsersOwnMadeUpKey0123456789"
	s := newService(newDesk(t), "api.openai.com", "chatgpt.com")
	s.model("GET api.openai.com/v1/responses", respondOverWebSocket)
	s.shell("git init -q").OK()
	plain := s.desk
	s.desk = plain.with("CODEX_API_KEY=" + key)
	s.run("codex", "codex exec hello", key)

	s.desk = plain
	s.shell("echo " + key + " | codex login --with-api-key").OK()
	s.run("codex", "codex exec -m gpt-5.2 hello", key)
	s.run("codex", "codex exec --dangerously-bypass-approvals-and-sandbox hello", key)

	// With its own sandbox off, Codex offers an older model live search in every request.
	const live, remedy = "codex exec -m gpt-5.2 --dangerously-bypass-approvals-and-sandbox hello </dev/null ", "-c web_search=disabled"
	s.run("codex", live+remedy, key)
	s.shell("sudo egressd run --preset codex -- " + live).Fails().Says(remedy)
	s.shell(live).OK().Says(finalAnswer)
}

func chatGPTToken(expiry int64) string {
	claims := object{"exp": expiry, "email": "dev@corp.test", "https://api.openai.com/auth": object{
		"chatgpt_account_id": "workspace", "chatgpt_user_id": "dev", "chatgpt_plan_type": "plus",
	}}
	spell := base64.RawURLEncoding.EncodeToString
	return spell([]byte(`{"alg":"RS256"}`)) + "." + spell([]byte(encode(claims))) + ".c2ln"
}

func TestCodexUnderItsNarrowPresetBySubscription(t *testing.T) {
	s := newService(newDesk(t), "chatgpt.com", "auth.openai.com")
	expired, renewed := chatGPTToken(1e9), chatGPTToken(4e9)
	s.answer("auth.openai.com/oauth/token", object{"access_token": renewed, "id_token": renewed, "refresh_token": "renewed"})
	s.answer("chatgpt.com/backend-api/wham/accounts/check", object{
		"accounts": []object{{
			"id": "workspace", "plan_type": "plus", "structure": "personal",
			"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT",
		}},
		"default_account_id": "workspace", "account_ordering": []string{"workspace"},
	})
	// Without the WebSocket, Codex sends its prompt in zstd.
	s.World.Web.HandleFunc("GET chatgpt.com/backend-api/codex/responses", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUpgradeRequired)
	})
	s.model("POST chatgpt.com/backend-api/codex/responses", func(w http.ResponseWriter, r *http.Request) {
		r.Body = io.NopCloser(strings.NewReader("{}"))
		new(model).response(w, r)
	})
	s.save(home+"/.codex/auth.json", encode(object{"auth_mode": "chatgpt", "last_refresh": "2020-01-01T00:00:00Z", "tokens": object{
		"access_token": expired, "id_token": expired, "refresh_token": "first", "account_id": "workspace",
	}}))
	s.run("codex", "git init -q; codex exec hello", renewed)
}

func TestGeminiUnderItsNarrowPreset(t *testing.T) {
	const key, command = "AIzaTheUsersOwnMadeUpKey0123456789", "gemini -m gemini-2.5-pro -p hello"
	s := newService(newDesk(t).with("GEMINI_CLI_TRUST_WORKSPACE=true"), "generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com")
	candidates := object{"candidates": []object{{"content": object{"role": "model", "parts": []object{{"text": finalAnswer}}}, "finishReason": "STOP"}}}
	for pattern, reply := range map[string]object{
		"generativelanguage.googleapis.com/v1beta/models/":             candidates,
		"cloudcode-pa.googleapis.com/v1internal:streamGenerateContent": {"response": candidates},
	} {
		s.model(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "data: %s\n\n", encode(reply))
		})
	}
	plain := s.desk
	s.desk = plain.with("GEMINI_API_KEY=" + key)
	s.run("gemini", command, key)

	s.desk = plain.with("GOOGLE_GENAI_USE_GCA=true")
	s.answer("oauth2.googleapis.com/token", object{"access_token": "ya29.renewed", "expires_in": 3600})
	s.answer("oauth2.googleapis.com/tokeninfo", object{"sub": "1", "scope": "all", "expires_in": "3600"})
	s.answer("cloudcode-pa.googleapis.com/v1internal:loadCodeAssist", object{"currentTier": object{"id": "standard-tier"}, "cloudaicompanionProject": "assigned"})
	s.save(home+"/.gemini/oauth_creds.json", encode(object{"access_token": "ya29.expired", "refresh_token": "1//first", "expiry_date": 1000}))
	s.run("gemini", command, "ya29.renewed")
}
