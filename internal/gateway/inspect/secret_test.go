package inspect

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/textproto"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
)

const token = "ghp_MadeUp0123456789abcdefghijKLMNOPQRS"

func newSecret(t testing.TB, value string) Secret {
	t.Helper()
	secret, err := NewSecret("guard", "TOKEN", value)
	if err != nil {
		t.Fatal(err)
	}
	return secret
}

func base64Of(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestPlaceholderHasTheShapeOfItsValue(t *testing.T) {
	for value, shape := range map[string]string{
		token: `ghp_[A-Za-z0-9]{35}`,
		"sk-ant-api03-" + strings.Repeat("aZ_-9", 19): `sk-ant-api03-[A-Za-z0-9]{95}`,
		"AKIAMADEUPMADEUP2345":                        `AK[A-Z0-9]{18}`,
		"123e4567-e89b-12d3-a456-426614174000":        `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
		"eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln":    `eyJh\w{15}\.\w{15}\.\w{4}`,
		"hunter2":               `\w{7}`,
		"hunter-made-up-phrase": `hu[A-Za-z0-9]{19}`,
	} {
		got := newSecret(t, value).Placeholder
		if !regexp.MustCompile("^"+shape+"$").MatchString(got) || strings.Contains(got, value[len(value)-4:]) {
			t.Errorf("the placeholder of %s is %s", value, got)
		}
	}
}

func TestPlaceholderTellsNothingAndDiffersByGuard(t *testing.T) {
	first, rotated := newSecret(t, token), newSecret(t, "\ufeff "+token[:20]+strings.ToLower(token[20:])+"\r\n")
	other, _ := NewSecret("other", "TOKEN", token)
	if first.Placeholder != rotated.Placeholder || first.Placeholder == other.Placeholder {
		t.Errorf("got %s, then %s, and %s for another guard", first.Placeholder, rotated.Placeholder, other.Placeholder)
	}
	if printed := fmt.Sprintf("%v %+v %#v", first, first, first); strings.Contains(printed, token) {
		t.Errorf("a secret prints as %s", printed)
	}
}

func TestReveal(t *testing.T) {
	secret := newSecret(t, token)
	secrets, stand := NewSecrets([]Secret{secret}), secret.Placeholder
	for _, c := range []struct{ header, value, want string }{
		{"Authorization", "Bearer " + stand, "Bearer " + token},
		{"x-api-key", stand, token},
		{"Authorization", "basic " + base64Of("x:"+stand), "basic " + base64Of("x:"+token)},
		{"Authorization", "Basic " + base64Of(stand+":"), "Basic " + base64Of(token+":")},
		{"Authorization", "Basic !", "Basic !"},
		{"User-Agent", stand, stand},
		{"Content-Disposition", stand, stand},
		{"anthropic-beta", "padding," + stand, "padding," + stand},
		{"Idempotency_Key", stand, stand},
		{"X-GitHub-Api-Version", stand, stand},
		{"X-Goog-Api-Key", stand, token},
		{"X-Never-Heard-Of", stand, token},
	} {
		if got := secrets.Reveal(c.header, c.value); got != c.want {
			t.Errorf("%s: %s became %s", c.header, c.value, got)
		}
	}
}

func TestEveryEchoIsScrubbedWhereverItIsCut(t *testing.T) {
	for _, value := range []string{token, "wJalrXUtnFEMI/K7MDENG+bPxRfi&MADEUPKEY=", "hunter22", strings.Repeat("aZ9-x", 3) + base64Of(token+token+token+"!")} {
		secrets := NewSecrets([]Secret{newSecret(t, value)})
		quoted, _ := json.Marshal(value)
		for _, spelling := range []string{
			value, url.QueryEscape(value), string(quoted), base64Of(value), base64Of("x:" + value), base64Of("abc:" + value + "..."),
			fmt.Sprintf("%X", value), textproto.CanonicalMIMEHeaderKey(value),
		} {
			text := "before " + spelling + " between " + spelling
			for size := 1; size <= len(text); size++ {
				got := scrubInPieces(secrets, text, size)
				if len(got) != len(text) || !strings.Contains(got, " between ") || strings.Contains(got, spelling[len(spelling)/2:][:len(spelling)/3]) {
					t.Fatalf("in pieces of %d, %s became %s", size, text, got)
				}
			}
		}
	}
}

func scrubInPieces(secrets *Secrets, text string, size int) string {
	var out strings.Builder
	scrubber := secrets.Scrubber(&out)
	for ; text != ""; text = text[min(size, len(text)):] {
		_, _ = io.WriteString(scrubber, text[:min(size, len(text))])
	}
	_ = scrubber.Finish()
	return out.String()
}

func TestOrdinaryTextIsNotHeldBack(t *testing.T) {
	secret := newSecret(t, token)
	var out strings.Builder
	scrubber, sent := NewSecrets([]Secret{secret}).Scrubber(&out), ""
	for _, piece := range []string{"a dog", " ghp_", "\n", secret.Placeholder, "Z", "6"} {
		_, _ = io.WriteString(scrubber, piece)
		if sent += piece; out.String() != sent {
			t.Fatalf("after %q only %q has passed", sent, &out)
		}
	}
}

// cuts records the length of each write.
type cuts []int

func (c *cuts) Write(p []byte) (int, error) {
	*c = append(*c, len(p))
	return len(p), nil
}

func TestWhereAStreamIsCutSaysNothingOfAGuess(t *testing.T) {
	for _, value := range []string{token, "hunter2", "a made-up pass phrase", "0123456789abcdef0123456789abcdef"} {
		secrets := NewSecrets([]Secret{newSecret(t, value)})
		for known := keptPrefix(value); known < len(value)-1; known++ {
			for i := range spellings(value) {
				cutsOf := func(guess string) (c cuts) {
					scrubber := secrets.Scrubber(&c)
					_, _ = io.WriteString(scrubber, "hello\n"+spellings(guess)[i])
					_ = scrubber.Finish()
					return c
				}
				if value[known] == ' ' {
					continue // its escapes have another length
				}
				if right, wrong := cutsOf(value[:known+1]), cutsOf(value[:known]+"Y"); !slices.Equal(right, wrong) {
					t.Fatalf("spelling %d of %q is cut at %v, and of a wrong guess at %v", i, value[:known+1], right, wrong)
				}
			}
		}
	}
}

// FuzzScrubber wants the sampled search to leave no value behind, and to change nothing else.
func FuzzScrubber(f *testing.F) {
	secret := newSecret(f, token)
	secrets := NewSecrets([]Secret{secret})
	f.Add("a", "ghp_Made", uint8(3))
	f.Add(token[:9], token, uint8(40))
	f.Fuzz(func(t *testing.T, before, after string, size uint8) {
		text := before + token + after
		got := scrubInPieces(secrets, text, int(size)+1)
		if want := secrets.Conceal(before) + secret.Placeholder + secrets.Conceal(after); len(got) != len(want) ||
			strings.Contains(got, token) || !strings.HasPrefix(got[len(before):], secret.Placeholder) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestOnlyReadableCodingsAreOfferedAndTaken(t *testing.T) {
	for offer, want := range map[string]string{"br, gzip;q=0.5, zstd": "gzip;q=0.5", "br": "identity", "*": "identity"} {
		if got, _ := ReadableOffer("Accept-Encoding", offer); got != want {
			t.Errorf("%s became %s", offer, got)
		}
	}
	for _, header := range [][2]string{{"Content-Encoding", "br"}, {"Content-Encoding", "gzip, gzip"}, {"grpc-encoding", "gzip"}} {
		if new(Coding).Note(header[0], header[1]) == nil {
			t.Errorf("%s is taken as readable", header)
		}
	}
	var packed, plain bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, "text")
	w.Close()
	if err := Coding("gzip").Decode(&plain, bytes.NewReader(packed.Bytes()[:packed.Len()-1])); err == nil {
		t.Error("a cut body was decoded with no error")
	}
}

func TestASecretWithNoValueShutsOnlyItsHosts(t *testing.T) {
	var definitions []policy.Secret
	for name, file := range map[string]string{"GOOD": "", "UNSET": "", "GONE": "/no/such/file", "LINES": ""} {
		definition, _ := policy.NewSecret(name, []string{name + ".test"}, file, policy.Source{})
		definitions = append(definitions, definition)
	}
	values := map[string]string{"GOOD": token, "LINES": token + "\nmore"}
	vault := NewVault("guard", definitions, SecretsFrom(func(name string) string { return values[name] }, os.ReadFile), nil)
	for _, host := range []string{"unset.test", "gone.test", "lines.test"} {
		if _, err := vault.For(host, 443); err == nil || strings.Contains(err.Error(), token) {
			t.Errorf("%s: %v", host, err)
		}
	}
	good, err := vault.For("good.test", 443)
	none, _ := vault.For("other.test", 443)
	if err != nil || good.Reveal("a", vault.Placeholder("GOOD")) != token || none != nil || !errors.Is(vault.Err(), os.ErrNotExist) {
		t.Errorf("got %v, %v and %v", err, none, vault.Err())
	}
}

func BenchmarkScrubber(b *testing.B) {
	data := make([]byte, 16<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	scrubber := NewSecrets([]Secret{newSecret(b, token)}).Scrubber(io.Discard)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		_, _ = scrubber.Write(data)
	}
}
