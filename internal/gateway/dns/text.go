package dns

import (
	"slices"
	"strings"

	miekg "github.com/miekg/dns"
)

// maxTextPiece is the longest string in a TXT record.
const maxTextPiece = 255

// textReply answers with a TXT record for each text. No cache may keep it.
func textReply(name string, texts []string) *reply {
	a := &answer{name: name, qtype: miekg.TypeTXT}
	for _, text := range texts {
		record := &miekg.TXT{}
		for piece := range slices.Chunk([]byte(text), maxTextPiece) {
			record.Txt = append(record.Txt, strings.ReplaceAll(string(piece), `\`, `\\`)) // the library reads escapes
		}
		a.others = append(a.others, record)
	}
	return a.reply(0)
}
