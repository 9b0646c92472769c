package provider

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Limits on the JSON that is read.
const (
	maxDepth     = 256
	maxKeys      = 2048 // of the objects that are open at once, where keys are looked at
	maxKeyLength = 256
	maxLiteral   = 1024
)

var errNotJSON = errors.New("it is not one well-formed JSON value")

// jsonReader reads strict JSON in constant memory, which encoding/json cannot do for one string of
// 30 MB. It refuses an object in which two keys could be taken for the same.
type jsonReader struct {
	in                  *bufio.Reader
	depth, keys, values int
	kept                []byte
}

func newJSONReader(in io.Reader) *jsonReader {
	return &jsonReader{in: bufio.NewReaderSize(in, 32<<10)}
}

// readJSON has read consume the one value that in holds.
func readJSON(in io.Reader, read func(*jsonReader) error) error {
	r := newJSONReader(in)
	if err := read(r); err != nil {
		return err
	}
	switch _, err := r.peekOrEnd(); {
	case err == nil:
		return errNotJSON
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}

func (r *jsonReader) peekOrEnd() (byte, error) {
	for {
		c, err := r.in.ReadByte()
		if err != nil {
			return 0, err
		}
		if c != ' ' && c != '\t' && c != '\n' && c != '\r' {
			return c, r.in.UnreadByte()
		}
	}
}

// peek returns the first byte of the next token.
func (r *jsonReader) peek() (byte, error) {
	c, err := r.peekOrEnd()
	return c, cutShort(err)
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return errNotJSON
	}
	return err
}

func (r *jsonReader) expect(want byte) error {
	c, err := r.peek()
	if err != nil || c != want {
		return cmp.Or(err, errNotJSON)
	}
	_, err = r.in.ReadByte()
	return err
}

// sequence reads items, separated by commas, between two brackets.
func (r *jsonReader) sequence(open, end byte, item func() error) error {
	if r.depth++; r.depth > maxDepth {
		return fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	defer func() { r.depth-- }()
	err := r.expect(open)
	for first := true; err == nil; first = false {
		if c, _ := r.peek(); c == end {
			return r.expect(end)
		}
		if !first {
			err = r.expect(',')
		}
		if err == nil {
			err = item()
		}
	}
	return err
}

func (r *jsonReader) array(item func() error) error { return r.sequence('[', ']', item) }

// object calls member for each key, as it is spelt and folded. member must consume the value.
func (r *jsonReader) object(member func(key, folded string) error) error {
	seen := map[string]bool{}
	defer func() { r.keys -= len(seen) }()
	return r.sequence('{', '}', func() error {
		key, whole, err := r.text(maxKeyLength)
		folded := foldKey(key)
		switch {
		case err != nil:
			return err
		case !whole || r.keys == maxKeys:
			return fmt.Errorf("an object has more than %d keys, or one longer than %d bytes", maxKeys, maxKeyLength)
		case strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || c == utf8.RuneError }):
			return errors.New("a key holds a control character, or is not Unicode")
		case seen[folded]:
			return fmt.Errorf("an object has the key %.40q twice", key)
		}
		seen[folded] = true
		r.keys++
		if err := r.expect(':'); err != nil {
			return err
		}
		return member(key, folded)
	})
}

// foldKey gives one spelling to the keys that some decoder takes for the same: Go's ignores letter
// case, and Protocol Buffers' reads both file_uri and fileUri.
func foldKey(key string) string {
	return strings.Map(func(c rune) rune {
		if c == '_' || c == '-' {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(c))
	}, key)
}

// text reads a string, and returns up to limit bytes of it.
func (r *jsonReader) text(limit int) (start string, whole bool, err error) {
	r.kept = r.kept[:0]
	keep := func(piece []byte) { r.kept = append(r.kept, piece[:min(len(piece), limit+1-len(r.kept))]...) }
	for err = r.expect('"'); err == nil; {
		if _, err = r.in.Peek(1); err != nil {
			break
		}
		window, _ := r.in.Peek(r.in.Buffered())
		plain := 0
		for plain < len(window) && window[plain] >= ' ' && window[plain] != '"' && window[plain] != '\\' {
			plain++
		}
		keep(window[:plain])
		switch _, _ = r.in.Discard(min(plain+1, len(window))); {
		case plain == len(window):
		case window[plain] == '"':
			return string(r.kept[:min(limit, len(r.kept))]), len(r.kept) <= limit, nil
		case window[plain] == '\\':
			var c rune
			var spelt [utf8.UTFMax]byte
			c, err = r.escape()
			keep(utf8.AppendRune(spelt[:0], c))
		default:
			err = errNotJSON
		}
	}
	return "", false, cutShort(err)
}

// escape reads what follows a backslash. Half a surrogate pair becomes U+FFFD.
func (r *jsonReader) escape() (rune, error) {
	c, err := r.in.ReadByte()
	if i := strings.IndexByte(`"\/bfnrt`, c); err != nil || i >= 0 {
		return rune("\"\\/\b\f\n\r\t"[max(i, 0)]), err
	}
	digits, err := r.in.Peek(4)
	first, notHex := strconv.ParseUint(string(digits), 16, 16)
	if err != nil || c != 'u' || notHex != nil {
		return 0, cmp.Or(err, errNotJSON)
	}
	_, _ = r.in.Discard(4)
	if !utf16.IsSurrogate(rune(first)) {
		return rune(first), nil
	}
	if next, _ := r.in.Peek(6); len(next) == 6 && string(next[:2]) == `\u` {
		second, _ := strconv.ParseUint(string(next[2:]), 16, 16)
		if pair := utf16.DecodeRune(rune(first), rune(second)); pair != utf8.RuneError {
			_, err = r.in.Discard(6)
			return pair, err
		}
	}
	return utf8.RuneError, nil
}

var literalSyntax = regexp.MustCompile(`^(true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?)$`)

// literal reads a number, true, false or null.
func (r *jsonReader) literal() (string, error) {
	r.kept = r.kept[:0]
	for len(r.kept) <= maxLiteral {
		next, err := r.in.Peek(1)
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		if err != nil || strings.IndexByte(",]} \t\r\n", next[0]) >= 0 {
			if literalSyntax.Match(r.kept) {
				return string(r.kept), nil
			}
			break
		}
		r.kept = append(r.kept, next[0])
		_, _ = r.in.Discard(1)
	}
	return "", errNotJSON
}

// skip reads a value whose content no server acts on.
func (r *jsonReader) skip() error {
	c, err := r.peek()
	switch {
	case err != nil:
	case c == '[':
		err = r.array(r.skip)
	case c == '{':
		err = r.sequence('{', '}', func() error {
			if _, _, err := r.text(0); err != nil {
				return err
			}
			if err := r.expect(':'); err != nil {
				return err
			}
			return r.skip()
		})
	case c == '"':
		_, _, err = r.text(0)
	default:
		_, err = r.literal()
	}
	return err
}
