package relay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
)

const (
	maxChunkLine = 4 << 10

	errBadChunk   unreadable = "a chunk of the body is malformed"
	errBadTrailer unreadable = "a trailer could be read as part of another request"
)

// chunkExtensions is the grammar of RFC 9112 section 7.1.1, less optional spaces and escapes,
// on which parsers disagree.
var chunkExtensions = regexp.MustCompile(`^(; ?[\w!#$%&'*+.^|~-]+(=([\w!#$%&'*+.^|~-]+|"[ !#-\[\]-~]*"))?)+$`)

// forwardBody passes one body as it was sent. Of a malformed one it passes only what comes before
// the fault.
func forwardBody(in *stream, body framing) error {
	if !body.chunked {
		return in.forward(body.length)
	}
	for {
		size, lineLength, err := peekChunkSize(in)
		if err != nil {
			return err
		}
		if in.pass(lineLength); size == 0 {
			return forwardTrailers(in)
		}
		if err := in.forward(size); err != nil {
			return err
		}
		if err := peekChunkEnd(in); err != nil {
			return err
		}
		in.pass(len(crlf))
	}
}

func forwardTrailers(in *stream) error {
	for {
		line, err := peekTrailer(in)
		if err != nil {
			return err
		}
		if in.pass(len(line) + len(crlf)); len(line) == 0 {
			return nil
		}
	}
}

func peekChunkSize(in *stream) (size int64, lineLength int, err error) {
	line, err := strictLine(in, 0, maxChunkLine)
	if err != nil {
		return 0, 0, err
	}
	const maxDigits = 16
	digits, _, extended := bytes.Cut(line, []byte(";"))
	parsed, err := strconv.ParseUint(string(digits), 16, 63)
	if err != nil || len(digits) > maxDigits || extended && !chunkExtensions.Match(line[len(digits):]) {
		return 0, 0, errBadChunk
	}
	return int64(parsed), len(line) + len(crlf), nil
}

func peekChunkEnd(in *stream) error {
	ending, err := in.peek(len(crlf))
	if err == nil && string(ending) != crlf {
		return errBadChunk
	}
	return err
}

// peekTrailer returns an empty line at the end of the trailers.
func peekTrailer(in *stream) ([]byte, error) {
	line, err := strictLine(in, 0, maxChunkLine)
	if err != nil || len(line) == 0 {
		return nil, err
	}
	f, value, err := parseField(line)
	// A server that knows no trailers would find a request line in "a: GET / HTTP/1.1".
	if err == nil && (f != otherField || bytes.Contains(bytes.ToUpper(value), []byte("HTTP/"))) {
		err = errBadTrailer
	}
	return line, err
}

// bodyReader takes one body out of a stream, without its framing. A cut body ends in an error.
type bodyReader struct {
	in       *stream
	body     framing // its length is what is left of the body, or of the current chunk
	inChunk  bool
	trailers []byte // whole lines
	err      error
}

func (r *bodyReader) Read(into []byte) (int, error) {
	n := copy(into, r.peek())
	r.skip(n)
	return n, r.err
}

// WriteTo writes each part as it arrives, straight from the stream's buffer.
func (r *bodyReader) WriteTo(w io.Writer) (total int64, _ error) {
	for part := r.peek(); r.err == nil; part = r.peek() {
		n, err := w.Write(part)
		r.skip(n)
		if total += int64(n); err != nil {
			return total, err
		}
	}
	if errors.Is(r.err, io.EOF) {
		return total, nil
	}
	return total, r.err
}

// peek waits for the next part of the body, or sets r.err.
func (r *bodyReader) peek() []byte {
	if r.err == nil && r.body.length == 0 && r.body.chunked {
		r.err = cutShort(r.nextChunk())
	}
	if r.err == nil && r.body.length == 0 {
		r.err = io.EOF
	}
	if r.err == nil {
		r.err = r.in.await()
	}
	if r.body.length != 0 && r.body.length != untilClose {
		r.err = cutShort(r.err)
	}
	if r.err != nil {
		return nil
	}
	return r.in.unread()[:min(int64(len(r.in.unread())), r.body.length)]
}

func (r *bodyReader) skip(n int) {
	if n == 0 {
		return
	}
	if r.in.skip(n); r.body.length != untilClose {
		r.body.length -= int64(n)
	}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// nextChunk leaves the length at zero after the last chunk.
func (r *bodyReader) nextChunk() error {
	if err := r.in.flush(); err != nil {
		return err
	}
	if r.inChunk {
		if err := peekChunkEnd(r.in); err != nil {
			return err
		}
		r.in.skip(len(crlf))
	}
	size, lineLength, err := peekChunkSize(r.in)
	if err != nil {
		return err
	}
	r.in.skip(lineLength)
	for r.body.length, r.inChunk = size, true; size == 0; {
		line, err := peekTrailer(r.in)
		if err != nil {
			return err
		}
		if r.in.skip(len(line) + len(crlf)); len(line) == 0 {
			break
		}
		if r.trailers = append(append(r.trailers, line...), crlf...); len(r.trailers) > maxHead {
			return errTooLong
		}
		if from := r.in.from; from != nil {
			from.raise(&from.trailersCost, cap(r.trailers))
		}
	}
	return nil
}

// bodyWriter sends one body to a stream's receiver, each write at once.
type bodyWriter struct {
	out     *stream
	chunked bool
	written int64
}

func (w *bodyWriter) Write(data []byte) (int, error) {
	if w.written += int64(len(data)); !w.chunked || len(data) == 0 {
		return w.out.Write(data)
	}
	chunk := scratchBuffers.Get().(*bytes.Buffer)
	defer releaseScratch(chunk)
	chunk.Write(append(strconv.AppendInt(chunk.AvailableBuffer(), int64(len(data)), 16), crlf...))
	chunk.Write(data)
	chunk.WriteString(crlf)
	_, err := w.out.Write(chunk.Bytes())
	return len(data), err
}

// finish leaves the end of the body for the stream's next flush.
func (w *bodyWriter) finish(trailers []byte) {
	if w.chunked {
		w.out.replace(0, fmt.Appendf(nil, "0\r\n%s\r\n", trailers))
	}
}
