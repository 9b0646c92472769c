package inspect

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
)

// echo is one spelling of a real value, with a replacement of the same length. Lengths in the
// enclosing message therefore stay true.
type echo struct {
	text, replacement []byte
	// public is how the placeholder's kept prefix is spelt, and so how both start.
	public []byte
	// plain says that the value has no space or quote.
	plain bool
}

// maxStride bounds the index of a long secret.
const maxStride = 64

// echoes finds the spellings in which a server may send a secret back. A search samples gramSize
// bytes at every stride, so most data is never read: one sample falls in each echo's first stride.
type echoes struct {
	all              []echo // longest first
	gramSize, stride int
	places           map[uint64][]place // of every gram that starts in an echo's first stride
	hashes           *[1 << 16 / 8]byte // a bit for each of those grams, which spares most lookups
}

// place is where in an echo a gram starts.
type place struct {
	echo   *echo
	offset int
}

func newEchoes(secrets []Secret) echoes {
	e := echoes{gramSize: 8, places: map[uint64][]place{}, hashes: new([1 << 16 / 8]byte)}
	for _, secret := range secrets {
		value := secret.value()
		kept := value[:keptPrefix(value)]
		// "0" and "z" differ in their first two bits, so every spelling of these two parts where kept ends.
		replacements, low, high := spellings(secret.shaped), spellings(kept+"000"), spellings(kept+"zzz")
		for i, text := range spellings(value) {
			e.add(echo{[]byte(text), []byte(replacements[i]), commonPrefix(low[i], high[i]), !strings.ContainsAny(value, delimiters)})
		}
	}
	// A spelling goes before those that are a part of it.
	slices.SortStableFunc(e.all, func(a, b echo) int { return len(b.text) - len(a.text) })
	shortest := e.shortest()
	if shortest < 2*e.gramSize {
		e.gramSize = 4
	}
	e.stride = min(shortest-e.gramSize+1, maxStride)
	for i := range e.all {
		for offset := range e.stride {
			gram, hash := e.gramAt(e.all[i].text[offset:])
			e.places[gram] = append(e.places[gram], place{&e.all[i], offset})
			e.hashes[hash/8] |= 1 << (hash % 8)
		}
	}
	return e
}

func (e *echoes) shortest() int { return len(e.all[len(e.all)-1].text) }

// spellings returns the same number of spellings, in the same order, for every value.
func spellings(value string) []string {
	quoted, _ := json.Marshal(value)
	inJSON := string(quoted[1 : len(quoted)-1])
	all := []string{
		value, strings.ToLower(value), strings.ToUpper(value), textproto.CanonicalMIMEHeaderKey(value),
		url.QueryEscape(value), url.PathEscape(value), inJSON, strings.ReplaceAll(inJSON, "/", `\/`),
		fmt.Sprintf("%x", value), fmt.Sprintf("%X", value),
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		// In base64 the value may start at any of three offsets. The first spelling has it at the
		// end, as Basic does. The second has only the digits that no neighbour affects.
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), value...))
			first, last := (offset*8+5)/6, (offset+len(value))*8/6
			all = append(all, encoded[first:], encoded[first:last])
		}
	}
	return all
}

func commonPrefix(a, b string) []byte {
	length := 0
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return []byte(a[:length])
}

func (e *echoes) add(next echo) {
	if slices.ContainsFunc(e.all, func(known echo) bool { return bytes.Equal(known.text, next.text) }) {
		return
	}
	// Escapes can make the real value's spelling the longer one.
	next.replacement = append(next.replacement, bytes.Repeat([]byte("x"), len(next.text))...)[:len(next.text)]
	e.all = append(e.all, next)
}

func (e *echoes) gramAt(data []byte) (gram uint64, hash uint16) {
	gram = uint64(binary.LittleEndian.Uint32(data))<<32 | uint64(binary.LittleEndian.Uint32(data[e.gramSize-4:]))
	return gram, uint16(gram * 0x9e3779b97f4a7c15 >> 48)
}

// each calls found with every echo in data, and the part of data that starts with it.
func (e *echoes) each(data []byte, found func(at []byte, of *echo)) {
	for i := 0; i+e.gramSize <= len(data); i += e.stride {
		gram, hash := e.gramAt(data[i:])
		if e.hashes[hash/8]&(1<<(hash%8)) == 0 {
			continue
		}
		for _, p := range e.places[gram] {
			if start := i - p.offset; start >= 0 && bytes.HasPrefix(data[start:], p.echo.text) {
				found(data[start:], p.echo)
			}
		}
	}
}

// Scrub overwrites every echo in data with its placeholder.
func (e *echoes) Scrub(data []byte) {
	e.each(data, func(at []byte, of *echo) { copy(at, of.replacement) })
}

// unfinished measures the end of data that could be the start of an echo: its length, and how many
// of its last bytes would have to change if it were one. It never compares data with the secret part
// of a value. The agent sees where a stream is cut, and could otherwise test guesses a byte at a time.
func (e *echoes) unfinished(data []byte) (length, changing int) {
	text, token := lastRuns(data[max(0, len(data)-len(e.all[0].text)):])
	for i := range e.all {
		echo, run := &e.all[i], text
		if echo.plain {
			run = token
		}
		tail := data[len(data)-min(run, len(echo.text)-1):]
		if at := bytes.Index(tail, echo.public); at >= 0 {
			length, changing = max(length, len(tail)-at), max(changing, len(tail)-at-len(echo.public))
		} else {
			length = max(length, min(len(tail), len(echo.public)-1)) // the prefix itself may be cut
		}
	}
	return length, changing
}

// delimiters end a token in most text.
const delimiters = ` "'`

// lastRuns returns how many bytes at the end of data are printable ASCII, and how many of those
// follow the last delimiter.
func lastRuns(data []byte) (text, token int) {
	for text < len(data) && data[len(data)-1-text] >= ' ' && data[len(data)-1-text] <= '~' {
		text++
	}
	return text, text - 1 - bytes.LastIndexAny(data[len(data)-text:], delimiters)
}

// Scrubber takes the echoes out of a stream, however its writes are cut. It holds bytes back only
// while they follow a value's public prefix, and could be the rest of it.
type Scrubber struct {
	echoes *echoes
	to     io.Writer
	tail   []byte // the end of the stream so far, if that could start an echo
	held   int    // how many of its last bytes have not been written
}

// Scrubber returns one that writes to w.
func (e *echoes) Scrubber(w io.Writer) *Scrubber { return &Scrubber{echoes: e, to: w} }

func (s *Scrubber) Write(p []byte) (int, error) {
	data, written, needsCopy := p, len(s.tail)-s.held, len(s.tail) > 0
	if !needsCopy {
		s.echoes.each(p, func([]byte, *echo) { needsCopy = true })
	}
	if needsCopy {
		data = slices.Concat(s.tail, p)
		s.echoes.Scrub(data)
	}
	length, changing := s.echoes.unfinished(data)
	s.tail, s.held = append(s.tail[:0], data[len(data)-length:]...), min(changing, len(data)-written)
	return len(p), s.send(data[written : len(data)-s.held])
}

// Finish writes what is held back. Call it only where the message has ended in good order.
func (s *Scrubber) Finish() error {
	rest := s.tail[len(s.tail)-s.held:]
	s.tail, s.held = s.tail[:0], 0
	return s.send(rest)
}

func (s *Scrubber) send(data []byte) (err error) {
	if len(data) > 0 {
		_, err = s.to.Write(data)
	}
	return err
}
