package provider

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"io"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"

	"github.com/egressd/egressd/policy"
)

const (
	messages  = "https://api.anthropic.com/v1/messages"
	responses = "https://api.openai.com/v1/responses"
	generate  = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse"
	webFetch  = `{"tools":[{"type":"web_fetch_20250910"}]}`
)

func posts(url string, bodies ...string) (requests []request) {
	for _, body := range bodies {
		requests = append(requests, post(url, body, jsonBody))
	}
	return requests
}

func content(block string) string { return `{"messages":[{"role":"user","content":[` + block + `]}]}` }

func image(url string) string {
	return content(`{"type":"image","source":{"url":"` + url + `","type":"url"}}`)
}

func TestAProviderFetchesFromNoRefusedHost(t *testing.T) {
	b := newBench(t, nil, func(layer *policy.Layer) {
		allowing("*.wide.test")(layer)
		must(t, layer.Add(policy.DenyList, "paste.wide.test", policy.Source{}))
	})
	fetchTool := func(more string) string { return `{"tools":[{"type":"web_fetch_20260318",` + more + `}]}` }
	b.refuses(policy.ReasonFetch, posts(messages, webFetch,
		`{"tools":[{"type":"web_search_20250305"}]}`, `{"tools":[{"type":"teleport"}]}`, `{"TOOLS":[{"\u0074ype":"web\u005ffetch_20250910"}]}`,
		fetchTool(`"allowed_domains":[]`), fetchTool(`"allowed_domains":null`), fetchTool(`"allowedDomains":["docs.test"]`),
		fetchTool(`"blocked_domains":["evil.test"]`), fetchTool(`"allowed_domains":["docs.test","evil.test"]`),
		fetchTool(`"allowed_domains":["mcp.test"]`), fetchTool(`"allowed_domains":["wide.test"]`), fetchTool(`"allowed_domains":[""]`),
		content(`{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"type":"web_fetch_20250910"}}}`),
		`{"mcp_servers":[{"type":"url","url":"https://evil.test/mcp"}]}`, `{"mcp_servers":[{"name":"connector"}]}`,
		`{"mcp_servers":[{"url":"https://docs.test/"}]}`, `{"mcp_servers":[{"url":"https://api.githubcopilot.com/mcp/readonly"}]}`,
		`{"mcp_servers":[{"url":"https://api.corp.test/"}]}`, `{"mcp_servers":[{"type":"web_search_result","url":"https://evil.test/"}]}`,
		image("https://evil.test/?secret"), image("https://images.test/private"), image("https://images.test/public/../private"),
		image("https://docs.test@evil.test/"), image(`https://evil.test\\@docs.test/`), image("https://evil.test#.docs.test/"),
		image("evil.test/x"), image(" https://evil.test/"), image("https://docs.test/?"+strings.Repeat("x", maxURL)),
		content(`{"type":"tool_result","content":[{"type":"document","source":{"type":"url","url":"https://evil.test/"}}]}`),
		`{"added_next_year":{"hook":"https://evil.test/"}}`)...)
	b.refuses(policy.ReasonFetch, post(messages+"/batches", `{"requests":[{"params":`+webFetch+`}]}`),
		post(messages+"/count_tokens", image("https://evil.test/")), post("https://api.githubcopilot.com/v1/messages", webFetch))
	b.refuses(policy.ReasonFetch, posts(responses,
		`{"tools":[{"type":"web_search"}]}`, `{"tools":[{"type":"web_search","external_web_access":true}]}`,
		`{"tools":[{"type":"web_search","externalWebAccess":false}]}`, `{"tools":[{"type":"web_search","allowed_domains":["docs.test"]}]}`,
		`{"tools":[{"type":"web_search_preview","external_web_access":false}]}`, `{"model":"gpt-4o-search-preview"}`, `{"web_search_options":{}}`,
		`{"tools":[{"type":"mcp","server_url":"https://evil.test/"}]}`, `{"tools":[{"type":"mcp","connector_id":"connector_gmail"}]}`,
		`{"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"web_search"}]}]}]}`,
		`{"tools":[{"type":"shell","environment":{"network_policy":{"type":"allowlist","allowed_domains":["docs.test"]}}}]}`,
		`{"input":[{"content":[{"type":"input_image","image_url":"https://evil.test/"}]}]}`,
		`{"input":[{"type":"function_call_output","output":[{"type":"input_file","file_url":"https://evil.test/"}]}]}`,
		`{"messages":[{"content":[{"type":"image_url","image_url":{"url":"https://evil.test/"}}]}]}`)...)
	b.refuses(policy.ReasonFetch, posts(generate, `{"tools":[{"urlContext":{}}]}`, `{"tools":{"url_context":{}}}`, `{"tools":[{"googleSearch":{}}]}`,
		`{"request":{"tools":[{"mcpServers":[{}]}]}}`, `{"contents":[{"parts":[{"file_data":{"file_uri":"https://evil.test/"}}]}]}`)...)
	b.refuses(policy.ReasonFetch,
		post("https://api.openai.com/v1/alpha/search", `{"settings":{"external_web_access":true},"external_web_access":false}`),
		post("https://chatgpt.com/backend-api/ps/mcp", `{"method":"tools/call","params":{"method":"ping"}}`))
}

func TestOrdinaryPromptsPass(t *testing.T) {
	b := newBench(t, nil)
	b.passes(posts(messages,
		content(`{"type":"text","text":"https://evil.test/ and `+anthropicKey+`"}`), image("https://a.docs.test/x.png"), image("https://images.test/public/x"),
		content(`{"type":"tool_use","input":{"url":"https://evil.test/","tools":[{"type":"web_fetch_20250910"}],"a":1,"a":2}}`),
		content(`{"type":"tool_result","content":"https://evil.test/"}`),
		content(`{"type":"web_search_tool_result","content":[{"url":"https://evil.test/","type":"web_search_result"}]}`),
		`{"tools":[{"name":"WebFetch","input_schema":{"properties":{"url":{"type":"string"}},"$schema":"https://json-schema.org/"}},{"type":"bash_20250124"}]}`,
		`{"tools":[{"allowed_domains":["docs.test","a.docs.test/guide"],"type":"web_fetch_20250910"}]}`,
		`{"mcp_servers":[{"type":"url","url":"https://mcp.test/sse"}],"tools":[{"type":"mcp_toolset"}]}`,
		`{"context_management":{"edits":[{"type":"clear_thinking_20251015"}]},"mcp_servers":[],"diagnostics":{"previous_message_id":null}}`)...)
	b.passes(posts(responses, `{"input":"https://evil.test/","tools":[{"type":"web_search","external_web_access":false}]}`,
		`{"tools":[{"type":"web_search","filters":{"allowed_domains":["docs.test"]}},{"type":"mcp","server_url":"https://mcp.test/"}]}`,
		`{"input":[{"type":"web_search_call","action":{"type":"open_page","url":"https://evil.test/"}}]}`,
		`{"input":[{"content":[{"type":"input_image","image_url":"data:image/png;base64,`+strings.Repeat("A", 1<<20)+`"}]}]}`)...)
	b.passes(posts(generate, `{"tools":[{"functionDeclarations":[{"name":"web_fetch"}]}],"contents":[{"parts":[{"functionCall":{"args":{"url":"x"}}}]}]}`)...)
	b.passes(post("https://api.openai.com/v1/alpha/search", `{"settings":{"external_web_access":false}}`),
		post("https://chatgpt.com/backend-api/ps/mcp", `{"method":"tools/list"}`))

	b = newBench(t, nil, func(layer *policy.Layer) {
		layer.Presets = append(layer.Presets, policy.Setting[string]{Value: policy.WebSearch})
	})
	b.passes(post(messages, `{"tools":[{"type":"web_search_20250305"}]}`), post(generate, `{"tools":[{"googleSearch":{}}]}`))
	b.refuses(policy.ReasonFetch, post(messages, webFetch), post(responses, `{"tools":[{"type":"web_search"}]}`))
}

func gzipped(members ...string) string {
	var packed bytes.Buffer
	for _, member := range members {
		w := gzip.NewWriter(&packed)
		_, _ = io.WriteString(w, member)
		_ = w.Close()
	}
	return packed.String()
}

// manyKeys nests objects of which each has few keys, and all together too many to keep.
func manyKeys() string {
	var object string
	for i := range 100 {
		object += `"` + strconv.Itoa(i) + `":0,`
	}
	return strings.Repeat(`{`+object+`"next":`, 30) + "0" + strings.Repeat("}", 30)
}

func TestABodyIsReadWithCertaintyOrRefused(t *testing.T) {
	b := newBench(t, nil)
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	inZstd := func(text string) string { return string(encoder.EncodeAll([]byte(text), nil)) }
	b.passes(post(messages, gzipped("{", "}"), "Content-Encoding: gzip"), post(responses, inZstd("{}"), "Content-Encoding: zstd"))
	b.refuses(policy.ReasonFetch, posts(messages, `{"tools":[],"tools":[]}`, `{"mcp_servers":[],"mcpServers":[]}`, `{"tools":[],"tool\u017f":[]}`,
		`{"tools\u0000":[]}`, `{}`+webFetch, `[]`, `{"a":1,}`, `{/**/}`, `{'a':1}`, `{"a":NaN}`, "\uFEFF{}", "{\x00}\x00", `{"a":"`,
		`{"input":`+strings.Repeat("[", 1<<20), manyKeys())...)
	b.refuses(policy.ReasonFetch,
		post(messages, gzipped(webFetch), "Content-Encoding: gzip"), post(messages, gzipped("{}", webFetch), "Content-Encoding: gzip"),
		post(messages, gzipped("{}")+webFetch, "Content-Encoding: gzip"), post(messages, inZstd(webFetch), "Content-Encoding: zstd"),
		post(messages, gzipped("{}"), "Content-Encoding: gzip", "Content-Encoding: gzip"), post(messages, "{}", "Content-Encoding: br"),
		post(messages, "{}", "Content-Type: application/json; charset=utf-7"), post(generate, "{}", "Content-Type: application/x-protobuf"),
		post(messages, "{}", jsonBody, form),
		post(messages, inZstd(`{"system":"`)+strings.Repeat(inZstd(strings.Repeat("x", 1<<20)), MaxBody>>20)+inZstd(`"}`), "Content-Encoding: zstd"))
}

func TestALargePromptTakesLittleMemory(t *testing.T) {
	b := newBench(t, nil)
	for end, want := range map[string]policy.Verdict{`"}`: policy.Allow, `","mcp_servers":[{"url":"https://evil.test/"}]}`: policy.Deny} {
		body := `{"data":"` + strings.Repeat(`a line\n`, 30<<20/8) + end
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		ruling := b.judge.Request(t.Context(), b.policy, b.head(post(messages, body)), strings.NewReader(body))
		sent, err := io.Copy(io.Discard, ruling.Body)
		runtime.ReadMemStats(&after)
		must(t, ruling.Body.Close())
		if used := after.TotalAlloc - before.TotalAlloc; ruling.Verdict != want || err != nil || sent != int64(len(body)) || used > 2<<20 {
			t.Errorf("got %s with %d bytes allocated, and %d of %d bytes back (%v); want %s", ruling.Verdict, used, sent, len(body), err, want)
		}
	}
}

// frame spells a client's WebSocket frame.
func frame(first byte, payload string) string {
	mask := []byte{1, 2, 3, 4}
	head := []byte{first, maskBit | byte(len(payload))}
	if len(payload) > maxControl {
		head = binary.BigEndian.AppendUint64([]byte{first, maskBit | 127}, uint64(len(payload)))
	}
	masked := []byte(payload)
	for i := range masked {
		masked[i] ^= mask[i%4]
	}
	return string(head) + string(mask) + string(masked)
}

func TestEachWebSocketMessageIsJudged(t *testing.T) {
	const text, binaryFrame, ping = 1, 2, 9
	b := newBench(t, nil)
	head := b.head(get("wss://api.openai.com/v1/responses", "Upgrade: websocket", "Sec-WebSocket-Extensions: permessage-deflate"))
	ruling := b.judge.Request(t.Context(), b.policy, head, nil)
	if ruling.Frames == nil || head.Values("Sec-WebSocket-Extensions") != nil {
		t.Fatalf("got %+v with the header %v", ruling, head.Header)
	}
	harmless := frame(finalBit|ping, "") + frame(finalBit|text, `{"input":"`+strings.Repeat("x", 1<<20)+`"}`) +
		frame(text, `{"inp`) + frame(finalBit|ping, "hi") + frame(0, "") + frame(finalBit, `ut":""}`)
	live := `{"tools":[{"type":"web_search"}]}`
	for _, refused := range []string{
		"", frame(finalBit|text, live), frame(finalBit|binaryFrame, live), frame(text, live[:20]) + frame(finalBit|ping, "") + frame(finalBit, live[20:]),
		frame(finalBit|0x40|text, "{}"), frame(finalBit, "{}"), frame(text, "{") + frame(finalBit|text, "}"), "\x81\x02{}", frame(ping, ""),
		"\x81\xff\xff\xff\xff\xff\xff\xff\xff\xff",
	} {
		var server strings.Builder
		var reports []Ruling
		err := ruling.Frames(&server, strings.NewReader(harmless+refused), func() *policy.Policy { return b.policy },
			func(r Ruling) { reports = append(reports, r) })
		if server.String() != harmless || (err != nil) != (refused != "") || len(reports) != min(len(refused), 1) {
			t.Errorf("after %q, the server got %d bytes, want %d; the error is %v and the reports %v", refused, server.Len(), len(harmless), err, reports)
		}
	}
	b.refuses(policy.ReasonFetch, get("wss://api.openai.com/v1/responses", "Upgrade: h2c"))
	b.refuses(policy.ReasonMethod, get("wss://api.openai.com/v1/realtime", "Upgrade: websocket"))
}

// FuzzJSON holds the reader to encoding/json: it accepts nothing more, and reads the same values.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		webFetch, image("https://a.test/"), `{"a":[1,-0.5e+3,true,null,"\ud83d\ude00\ud83d\n\/"],"b":{}}`, `{"a":01}`, `{"a":"\u12"}`, `{"a":[,1]}`, ` {} `,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if skipped := readJSON(strings.NewReader(text), (*jsonReader).skip) == nil; skipped != json.Valid([]byte(text)) && len(text) < maxDepth {
			t.Fatalf("%q: well-formed is %t, unlike in encoding/json", text, skipped)
		}
		object, err := parseObject(text)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		var want any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		must(t, decoder.Decode(&want))
		if !reflect.DeepEqual(asStandard(object), want) {
			t.Fatalf("%q: read %#v, want %#v", text, object, want)
		}
	})
}

func asStandard(value any) any {
	switch value := value.(type) {
	case jsonLiteral:
		if value == "true" || value == "false" {
			return value == "true"
		}
		return json.Number(value)
	case []any:
		for i := range value {
			value[i] = asStandard(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = asStandard(value[key])
		}
	}
	return value
}

// FuzzPrompt requires that a body which passes holds no fetch for a server that decodes it as Go does.
func FuzzPrompt(f *testing.F) {
	f.Add(`{"tools":[{"type":"custom"}],"mcp_servers":[{"url":"https://mcp.test/"}]}`)
	f.Add(webFetch)
	f.Add(image("https://evil.test/"))
	b := newBench(f, nil)
	f.Fuzz(func(t *testing.T, text string) {
		var seen struct {
			Tools []struct {
				Type    string
				Domains []string `json:"allowed_domains"`
			}
			Servers  []struct{ URL string } `json:"mcp_servers"`
			Messages []struct {
				Content []struct{ Source struct{ URL string } }
			}
		}
		if scan := (promptScan{api: &anthropicAPI, policy: b.policy}); scan.read(strings.NewReader(text)) != nil || json.Unmarshal([]byte(text), &seen) != nil {
			return
		}
		for _, tool := range seen.Tools {
			if strings.HasPrefix(tool.Type, "web_") && len(tool.Domains) == 0 {
				t.Fatalf("%q passes with the tool %s", text, tool.Type)
			}
		}
		if read, _ := json.Marshal(seen); strings.Contains(string(read), `"URL":"https://evil.test`) && !strings.Contains(string(read), ".docs.test") {
			t.Fatalf("%q passes, and is read as %s", text, read)
		}
	})
}

func BenchmarkPrompt(b *testing.B) {
	bench := newBench(b, nil)
	body := content(strings.Repeat(`{"type":"text","text":"`+strings.Repeat(`some words of a line\n`, 100)+`"},`, 500) + `{}`)
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		ruling := bench.judge.Request(b.Context(), bench.policy, bench.head(post(messages, body)), strings.NewReader(body))
		must(b, ruling.Body.Close())
	}
}

func BenchmarkCredentials(b *testing.B) {
	bench := newBench(b, nil)
	head := bench.head(get(corp, "Host: api.corp.test", "User-Agent: curl/8", "Accept: */*", bearer(deployKey)))
	for b.Loop() {
		bench.judge.Request(b.Context(), bench.policy, head, nil)
	}
}
