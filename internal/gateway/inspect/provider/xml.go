package provider

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"
)

// maxXMLToken bounds one tag or one text, which encoding/xml holds in memory.
const maxXMLToken = 8 << 20

var xmlType = regexp.MustCompile(`[/+]xml *(;|,|$)`)

// checkXML takes each attribute, and each element's text, for a field.
func (c credentialCheck) checkXML(body io.Reader) error {
	var sinceToken int
	decoder := xml.NewDecoder(readerFunc(func(p []byte) (int, error) {
		if sinceToken > maxXMLToken {
			return 0, fmt.Errorf("one of its tags or texts is larger than %d MiB", maxXMLToken>>20)
		}
		n, err := body.Read(p)
		sinceToken += n
		return len(keepASCII(p[:n])), err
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

// keepASCII rewrites text in place so that its keys, which are ASCII, read the same in UTF-8, Latin-1
// and UTF-16. The library reads only the first.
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
