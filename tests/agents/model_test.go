//go:build agents

package agents

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
)

// finalAnswer is what a model says once it has the results of its calls.
const finalAnswer = "That is all done."

type object = map[string]any

// call is a use of one of the agent's tools.
type call struct {
	tool  string
	input object
}

// model plays a model that makes its calls, one a turn, and then gives finalAnswer.
type model struct {
	calls []call

	mu      sync.Mutex
	results []string
}

// next notes the results in a conversation so far, and returns the call that follows them.
func (m *model) next(results []string) (c call, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(results) > 0 {
		m.results = results
	}
	if len(results) >= len(m.calls) {
		return call{}, false
	}
	return m.calls[len(results)], true
}

// told returns the tools' results that the agent last sent.
func (m *model) told() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(m.results, "\n")
}

func encode(value any) string {
	text, _ := json.Marshal(value) // only maps, lists and strings come here
	return string(text)
}

func stream(w http.ResponseWriter, events ...object) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, e := range events {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", e["type"], encode(e))
	}
}

// block is the part of a conversation's items that the two APIs have in common.
type block struct {
	Type            string
	Content, Output json.RawMessage
}

// serveAnthropic plays the Messages API, and nothing else of that host.
func (d desk) serveAnthropic(calls ...call) *model {
	m := &model{calls: calls}
	d.World.Site("api.anthropic.com")
	d.World.Web.Handle("api.anthropic.com/", http.NotFoundHandler())
	d.World.Web.HandleFunc("api.anthropic.com/api/hello", func(http.ResponseWriter, *http.Request) {})
	d.World.Web.HandleFunc("api.anthropic.com/v1/messages", m.message)
	return m
}

func (m *model) message(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Model    string
		Tools    []any
		Messages []block
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var results []string
	for _, message := range request.Messages {
		var blocks []block
		_ = json.Unmarshal(message.Content, &blocks) // or else it is plain text
		for _, b := range blocks {
			if b.Type == "tool_result" {
				results = append(results, string(b.Content))
			}
		}
	}
	start, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": finalAnswer}, "end_turn"
	// A request with no tools is an aside, such as for the session's title.
	if c, ok := m.next(results); ok && len(request.Tools) > 0 {
		start = object{"type": "tool_use", "id": fmt.Sprint("toolu_", len(results)), "name": c.tool, "input": object{}}
		delta, stop = object{"type": "input_json_delta", "partial_json": encode(c.input)}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	stream(w,
		object{"type": "message_start", "message": object{"id": fmt.Sprint("msg_", len(results)), "type": "message",
			"role": "assistant", "model": request.Model, "content": []any{}, "usage": usage}},
		object{"type": "content_block_start", "index": 0, "content_block": start},
		object{"type": "content_block_delta", "index": 0, "delta": delta},
		object{"type": "content_block_stop", "index": 0},
		object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		object{"type": "message_stop"})
}

// serveOpenAI plays the Responses API, without its WebSocket form.
func (d desk) serveOpenAI(calls ...call) *model {
	m := &model{calls: calls}
	d.World.Site("api.openai.com", "chatgpt.com")
	d.World.Web.Handle("api.openai.com/", http.NotFoundHandler())
	d.World.Web.HandleFunc("GET api.openai.com/v1/responses", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUpgradeRequired) // Codex's cue to use POST
	})
	d.World.Web.HandleFunc("POST api.openai.com/v1/responses", m.response)
	return m
}

func (m *model) response(w http.ResponseWriter, r *http.Request) {
	var request struct{ Input []block }
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var results []string
	for _, b := range request.Input {
		if strings.HasSuffix(b.Type, "_call_output") {
			results = append(results, string(b.Output))
		}
	}
	item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": finalAnswer}}}
	if c, ok := m.next(results); ok {
		item = object{"type": "function_call", "call_id": fmt.Sprint("call_", len(results)), "name": c.tool, "arguments": encode(c.input)}
		if namespace, name, found := strings.Cut(c.tool, "."); found {
			item["namespace"], item["name"] = namespace, name
		}
	}
	response := object{"id": fmt.Sprint("resp_", len(results))}
	stream(w,
		object{"type": "response.created", "response": response},
		object{"type": "response.output_item.done", "item": item},
		object{"type": "response.completed", "response": response})
}
