package provider

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxXMLToken bounds one tag or one text, which encoding/xml holds in memory.
const maxXMLToken = 8 << 20

var xmlType = regexp.MustCompile(`[/+]xml *(;|,|$)`)

// checkXML takes each attribute, and each element's text, for a field.
func (c credentialCheck) checkXML(body io.Reader) error {
	var sinceToken int
	var attachments base64Cutter
	body = withoutDeclaration(transform.NewReader(body, unicode.BOMOverride(transform.Nop)))
	decoder := xml.NewDecoder(readerFunc(func(p []byte) (int, error) {
		if sinceToken > maxXMLToken {
			return 0, fmt.Errorf("one of its tags or texts is larger than %d MiB", maxXMLToken>>20)
		}
		n, err := attachments.read(body, p)
		sinceToken += n
		return n, err
	}))
	decoder.Strict = false
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var element string
	var text []byte // comments and CDATA cut a text into several tokens
	for ; ; sinceToken = 0 {
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) {
			return nil
		} else if syntax := new(xml.SyntaxError); errors.As(err, &syntax) {
			return errors.New("it is not well-formed XML") // the library's words may quote the body
		} else if err != nil {
			return err
		}
		switch token := token.(type) {
		case xml.StartElement:
			element, text = token.Name.Local, text[:0]
			for _, attribute := range token.Attr {
				if c.isForeignKey(attribute.Name.Local, attribute.Value) {
					return c.foreign("attribute", attribute.Name.Local)
				}
			}
		case xml.CharData:
			piece := bytes.TrimSpace(token)
			text = append(text, piece[:min(len(piece), maxCredential-len(text))]...)
		case xml.EndElement:
			if c.isForeignKey(element, string(text)) {
				return c.foreign("element", element)
			}
			element, text = "", text[:0]
		}
	}
}

// withoutDeclaration turns <?xml ...?> into an instruction of no meaning, as the library refuses XML 1.1.
func withoutDeclaration(body io.Reader) io.Reader {
	in := bufio.NewReader(body)
	if start, _ := in.Peek(len("<?xml")); string(start) != "<?xml" {
		return in
	}
	_, _ = in.Discard(len("<?xml"))
	return io.MultiReader(strings.NewReader("<?x"), in)
}

// base64Cutter shortens each text of base64 to what a credential can take, so that a file of any size
// may stand in a document. It drops no markup, and so leaves the document's structure as it is.
type base64Cutter struct {
	// left is how many more letters of the text are kept. inText is false once any other byte has come.
	left   int
	inText bool
}

func (c *base64Cutter) read(from io.Reader, p []byte) (n int, err error) {
	kept := p[:0]
	for len(kept) == 0 && err == nil {
		n, err = from.Read(p)
		for _, b := range keepASCII(p[:n]) {
			if !c.drops(b) {
				kept = append(kept, b)
			}
		}
	}
	return len(kept), err
}

func (c *base64Cutter) drops(b byte) bool {
	switch {
	case b == '>' || b == '[': // the end of a tag, or of <![CDATA[
		c.left, c.inText = maxCredential, true
	case 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '+' || b == '/' || b == '=':
		c.left--
	case b > ' ':
		c.inText = false
	}
	return c.inText && c.left < 0
}

// keepASCII rewrites text in place so that its keys, which are ASCII, read the same in UTF-8, Latin-1
// and UTF-16 with no byte order mark. The library reads only the first.
func keepASCII(text []byte) []byte {
	kept := text[:0]
	for _, c := range text {
		if c >= utf8.RuneSelf {
			c = 'x'
		}
		if c != 0 {
			kept = append(kept, c)
		}
	}
	return kept
}
