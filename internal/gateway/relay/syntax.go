package relay

import (
	"bytes"
	"slices"
	"strconv"

	"golang.org/x/net/http/httpguts"
)

// unreadable says why bytes cannot be read with certainty: a server might read them otherwise.
type unreadable string

func (u unreadable) Error() string { return string(u) }

const (
	errTooLong   unreadable = "the head is over 64 KiB, or a chunk's line is over 4 KiB"
	errBareLF    unreadable = "a line ends in LF alone: end each with CRLF"
	errBadField  unreadable = "a header line is folded, or is not NAME: VALUE in printable text"
	errBadLength unreadable = "send one plain Content-Length, or one Transfer-Encoding: chunked in HTTP/1.1"
)

// field is a header field that bears on where a message goes or ends, or on its connection.
type field uint8

const (
	otherField field = iota
	hostField
	lengthField
	codingField
	connectionField
	upgradeField
	loginField
	challengeField
)

var fieldNames = [...]string{
	hostField: "host", lengthField: "content-length", codingField: "transfer-encoding",
	connectionField: "connection", upgradeField: "upgrade",
	loginField: "authorization", challengeField: "www-authenticate",
}

// isCritical reports whether dropping or adding the field would make another request of it.
func (f field) isCritical() bool { return f == hostField || f == lengthField || f == codingField }

func fieldNamed(name []byte) field {
	for f, known := range fieldNames {
		if isWord(name, known) {
			return field(f)
		}
	}
	return otherField
}

// isWord compares with an ASCII word in any case. Equal lengths rule out Unicode's foldings.
func isWord(text []byte, word string) bool {
	return len(text) == len(word) && bytes.EqualFold(text, []byte(word))
}

func isAnyWord(text []byte, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return isWord(text, word) })
}

// hasToken reports whether an element of a comma-separated list starts with one of the words.
func hasToken(list []byte, words ...string) bool {
	for element := range bytes.SplitSeq(list, []byte(",")) {
		if first, _, _ := bytes.Cut(trimSpace(element), []byte(" ")); isAnyWord(first, words) {
			return true
		}
	}
	return false
}

// isConnectionLogin reports whether a scheme of authentication signs in a connection, not a request.
func isConnectionLogin(value []byte) bool { return hasToken(value, "ntlm", "negotiate", "kerberos") }

func isToken(text []byte) bool {
	for _, c := range text {
		if !httpguts.IsTokenRune(rune(c)) {
			return false
		}
	}
	return len(text) > 0
}

func hasControl(text []byte) bool {
	for _, c := range text {
		if c < ' ' && c != '\t' || c == 0x7f {
			return true
		}
	}
	return false
}

func trimSpace(text []byte) []byte { return bytes.Trim(text, " \t") }

// strictLine is stream.line for a line that must end in CRLF, which it leaves off.
func strictLine(in *stream, offset, limit int) ([]byte, error) {
	line, err := in.line(offset, limit)
	if err != nil {
		return nil, err
	}
	text, found := bytes.CutSuffix(line, []byte(crlf))
	if !found {
		return nil, errBareLF
	}
	return text, nil
}

const crlf = "\r\n"

func parseField(line []byte) (f field, value []byte, err error) {
	name, value, found := bytes.Cut(line, []byte(":"))
	if !found || !isToken(name) || hasControl(value) {
		return otherField, nil, errBadField
	}
	// Some servers read "_" in a name as "-".
	if bytes.IndexByte(name, '_') >= 0 && fieldNamed(bytes.ReplaceAll(name, []byte("_"), []byte("-"))).isCritical() {
		return otherField, nil, errBadField
	}
	return fieldNamed(name), trimSpace(value), nil
}

// framing is what a head says about the length of its body.
type framing struct {
	length    int64
	chunked   bool
	declared  bool
	ambiguous bool
}

func (b *framing) note(f field, value []byte) {
	if f != lengthField && f != codingField {
		return
	}
	valid := !b.declared
	if b.declared = true; f == codingField {
		b.chunked = true
		valid = valid && isWord(value, "chunked")
	} else {
		length, err := strconv.ParseUint(string(value), 10, 63)
		b.length = int64(length)
		valid = valid && err == nil && (value[0] != '0' || len(value) == 1) // some read "010" as octal
	}
	b.ambiguous = b.ambiguous || !valid
}

func (b *framing) check(http10 bool) error {
	if b.ambiguous || b.chunked && http10 {
		return errBadLength
	}
	return nil
}

// carriesRequests reports whether an Upgrade value names a protocol in which the client could
// go on to ask for other hosts.
func carriesRequests(protocols []byte) bool {
	protocols = bytes.ToLower(protocols)
	for _, family := range []string{"h2", "http", "spdy", "tls"} {
		if bytes.Contains(protocols, []byte(family)) {
			return true
		}
	}
	return false
}
