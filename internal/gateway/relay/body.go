package relay

import (
	"bytes"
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

// forwardBody passes one body, and flushes. Of a malformed one it passes only what comes before
// the fault.
func forwardBody(in *stream, body framing) (err error) {
	if body.chunked {
		err = forwardChunks(in)
	} else {
		err = in.forward(body.length)
	}
	if err != nil {
		return err
	}
	return in.flush()
}

func forwardChunks(in *stream) error {
	for {
		line, err := strictLine(in, 0, maxChunkLine)
		if err != nil {
			return err
		}
		size, err := parseChunkSize(line)
		if err != nil {
			return err
		}
		if in.pass(len(line) + len(crlf)); size == 0 {
			return forwardTrailers(in)
		}
		if err := forwardChunkData(in, size); err != nil {
			return err
		}
	}
}

func parseChunkSize(line []byte) (int64, error) {
	const maxDigits = 16
	digits, _, extended := bytes.Cut(line, []byte(";"))
	size, err := strconv.ParseUint(string(digits), 16, 63)
	if err != nil || len(digits) > maxDigits || extended && !chunkExtensions.Match(line[len(digits):]) {
		return 0, errBadChunk
	}
	return int64(size), nil
}

func forwardChunkData(in *stream, size int64) error {
	if err := in.forward(size); err != nil {
		return err
	}
	ending, err := in.peek(len(crlf))
	if err != nil {
		return err
	}
	if string(ending) != crlf {
		return errBadChunk
	}
	in.pass(len(crlf))
	return nil
}

func forwardTrailers(in *stream) error {
	for {
		line, err := strictLine(in, 0, maxChunkLine)
		if err != nil {
			return err
		}
		if len(line) == 0 {
			in.pass(len(crlf))
			return nil
		}
		f, value, err := parseField(line)
		if err != nil {
			return err
		}
		// A server that knows no trailers would find a request line in "a: GET / HTTP/1.1".
		if f != otherField || bytes.Contains(bytes.ToUpper(value), []byte("HTTP/")) {
			return errBadTrailer
		}
		in.pass(len(line) + len(crlf))
	}
}
