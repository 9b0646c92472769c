package inspect

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/egressd/egressd/internal/gateway/inspect/provider"
)

// A response from a secret's host must be readable, or an echo could hide in it. So requests offer
// only codings that Decode knows, and no compression inside the body's own messages.
var (
	offeredCodings  = []string{"identity", "gzip", "x-gzip", "deflate"} // zstd takes megabytes for each response
	readableCodings = append([]string{"zstd"}, offeredCodings...)
	innerOffers     = []string{"sec-websocket-extensions", "grpc-accept-encoding", "connect-accept-encoding"}
	innerCodings    = []string{"sec-websocket-extensions", "grpc-encoding", "connect-content-encoding"}
)

// ErrUnreadableCoding says that a response cannot be searched for echoes.
var ErrUnreadableCoding = errors.New("the response is compressed in a way that could hide a secret")

func isOneOf(text string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return len(word) == len(text) && strings.EqualFold(word, text) })
}

// ReadableOffer narrows a request header so that the response will be readable. It returns false
// for a header that must be left out.
func ReadableOffer(header, value string) (narrowed string, keep bool) {
	if !strings.EqualFold(header, "accept-encoding") {
		return value, !isOneOf(header, innerOffers)
	}
	offers := slices.DeleteFunc(strings.Split(value, ","), func(offer string) bool {
		coding, _, _ := strings.Cut(offer, ";")
		return !isOneOf(strings.TrimSpace(coding), offeredCodings)
	})
	if len(offers) == 0 {
		return "identity", true
	}
	return strings.TrimSpace(strings.Join(offers, ",")), true
}

// Coding is the compression of a response's body. The zero value is none.
type Coding string

// Note takes in one header of the response. It fails if the body will not be readable.
func (c *Coding) Note(header, value string) error {
	switch {
	case value == "" || strings.EqualFold(value, "identity"):
	case isOneOf(header, innerCodings):
		return ErrUnreadableCoding
	case strings.EqualFold(header, "content-encoding"):
		if *c != "" || !isOneOf(value, readableCodings) {
			return ErrUnreadableCoding
		}
		*c = Coding(strings.ToLower(value))
	}
	return nil
}

// Decode copies body to w without its coding, as fast as it arrives.
func (c Coding) Decode(w io.Writer, body io.Reader) error {
	if c == "" {
		return CopyPromptly(w, body)
	}
	buffered := bufio.NewReader(body)
	if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
		return nil
	}
	decoded, err := c.reader(buffered)
	if err != nil {
		return err
	}
	defer decoded.Close()
	return CopyPromptly(w, decoded)
}

// Cost is the most memory that Decode takes.
func (c Coding) Cost() int {
	switch c {
	case "":
		return 0
	case "zstd":
		return provider.MaxZstdWindow + 1<<20
	default:
		return 48<<10 + copySize
	}
}

// copySize is the most that one TLS record carries.
const copySize = 16 << 10

var copyBuffers = sync.Pool{New: func() any { return new([copySize]byte) }}

// CopyPromptly writes after each read. It hides the writer's ReadFrom, which may wait for more. A
// reader with WriteTo must not wait so, and then needs no buffer while it is silent.
func CopyPromptly(w io.Writer, r io.Reader) error {
	if source, hasBuffer := r.(io.WriterTo); hasBuffer {
		_, err := source.WriteTo(w)
		return err
	}
	buffer := copyBuffers.Get().(*[copySize]byte)
	defer copyBuffers.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, r, buffer[:])
	return err
}

func (c Coding) reader(body io.Reader) (io.ReadCloser, error) {
	switch c {
	case "deflate":
		return zlib.NewReader(body)
	case "zstd":
		decoder, err := provider.NewZstdReader(body)
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return gzip.NewReader(body)
	}
}
