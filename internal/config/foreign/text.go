package foreign

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/egressd/egressd/policy"
)

// textList is an allow list with entries on lines, apart by spaces or commas, and # comments.
// The formats differ only in what an entry means.
type textList struct {
	name    string
	dialect dialect
	preset  string // "" if the list is for no one agent
}

var (
	plain = &textList{name: "plain", dialect: dialect{ours: true}}
	// squid is a dstdomain list.
	squid = &textList{name: "squid", dialect: dialect{tool: "Squid", marks: map[string]policy.Scope{".": policy.Tree}}}
	// copilot is the coding agent's custom allowlist, and gh-aw-firewall's file.
	copilot = &textList{name: "copilot", preset: "copilot", dialect: dialect{
		tool: "Copilot", bare: policy.Tree, marks: starIsSubdomains, ports: onePort, urls: true, stars: starCrossesDots,
	}}
)

const anyPresetAdvice = "a guard covers the agent too, not only its commands: add its preset (claude, codex, copilot or gemini) for its own hosts"

func (t *textList) Name() string { return t.name }

func (*textList) listPlace() string { return "lines that are not comments, and this file has none" }

func (*textList) recognises(*File) bool { return false }

func (t *textList) read(files []*File, l *List) {
	for _, f := range files {
		if l.refuseSquidConf(f) {
			continue
		}
		lines, ok := t.lines(f, l)
		if !ok {
			continue
		}
		if len(lines) > 0 && !slices.ContainsFunc(lines, namesHosts) {
			// Root may have been pointed at a secret, so none of the text is repeated.
			l.fail(lines[0][0].Source, "no list here: no line holds only hosts, such as api.example.com")
			continue
		}
		var entries []Entry
		for _, line := range lines {
			entries = append(entries, t.entries(line, l)...)
		}
		if f.HasList = len(lines) > 0; !f.HasList {
			l.warn(f.at(nil), "the list is empty, so it allows nothing; add a host on each line")
		} else if blockListName.MatchString(filepath.Base(f.Path)) {
			l.remark(f.at(nil), Warning, Surprise, "the file is named like a block list, but a text list allows its hosts; put them in a policy's deny list, or rename it")
		}
		l.keep(l.translate(t.dialect, policy.AllowList, entries))
	}
	if t.preset != "" {
		l.advisePreset(t.preset)
	} else {
		l.advise(anyPresetAdvice)
	}
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

var blockListName = regexp.MustCompile(`(?i)(block|black|deny|ban)[-_]?list|(^|[^a-z])(blocked|denied|deny)([^a-z]|$)`)

// blocksName reports whether a line sends a name nowhere, as "0.0.0.0 ads.example" does.
func blocksName(line string) bool {
	line = strings.TrimSpace(line)
	end := strings.IndexFunc(line, unicode.IsSpace)
	if end < 0 || strings.Contains(line, ",") {
		return false
	}
	if addr, err := netip.ParseAddr(line[:end]); err != nil || !addr.Unmap().IsUnspecified() && !addr.IsLoopback() {
		return false
	}
	for word := range strings.FieldsSeq(line[end:]) {
		if rule, err := policy.ParseRule(word); err == nil && rule.Kind == policy.NameRule && rule.Pattern.Base != "localhost" {
			return true
		}
	}
	return false
}

// lines returns the words of each line that has some, unless it has refused the file.
func (t *textList) lines(f *File, l *List) (lines [][]Entry, ok bool) {
	source := policy.Source{File: f.Path}
	for text := range strings.Lines(lineEnds.Replace(f.Text)) {
		source.Line++
		text, _, _ = strings.Cut(text, "#")
		if blocksName(text) {
			l.fail(source, "this is a hosts file's way to block a name, and a text list allows; put such names in a policy's deny list, or set rules apart with commas")
			return nil, false
		}
		var line []Entry
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			if line = append(line, Entry{word, source}); !l.admit(f, source, 1) {
				return nil, false
			}
		}
		if t.dialect.ours {
			line = joinMethods(line)
		}
		if line != nil {
			lines = append(lines, line)
		}
	}
	return lines, true
}

// joinMethods makes one entry of the two words of a rule such as "GET https://example.com/".
func joinMethods(line []Entry) []Entry {
	joined := line[:0]
	for _, word := range line {
		if last := len(joined) - 1; last >= 0 && isPlainWord(joined[last].Text) {
			if rule, err := policy.ParseRule(joined[last].Text + " " + word.Text); err == nil && rule.IsRequest() {
				joined[last].Text += " " + word.Text
				continue
			}
		}
		joined = append(joined, word)
	}
	return joined
}

// entries refuses a line of prose. Each of its words would be a valid name, and a host in it may
// be one to avoid, as in "deny evil.example".
func (t *textList) entries(line []Entry, l *List) []Entry {
	word := slices.IndexFunc(line, func(e Entry) bool { return isPlainWord(e.Text) })
	switch {
	case word < 0:
	case len(line) > 1:
		l.leaveOut(t.dialect, policy.AllowList, line[0].Source,
			fmt.Errorf("%.80q is no host, so this line is not read; start a comment with #, or give a short name a line of its own", line[word].Text))
		return nil
	case isRule(line[0].Text):
		l.remark(line[0].Source, Warning, Surprise, "%.80q is read as a host, though it has no dot; if it is a heading, start it with #", line[0].Text)
	}
	return line
}

// isPlainWord reports whether nothing marks text as a host: "hosts", "Hosts:", "1." or "-".
func isPlainWord(text string) bool {
	return !strings.ContainsAny(strings.TrimRight(text, ".:"), ".:*。") && !strings.EqualFold(text, "localhost") && text != "::"
}

func isRule(text string) bool {
	rule, err := policy.ParseRule(text)
	return err == nil && rule.Validate(policy.AllowList) == nil
}

// namesHosts reports whether a line is evidence that its file is a list of hosts.
func namesHosts(line []Entry) bool {
	return !slices.ContainsFunc(line, func(e Entry) bool { return isPlainWord(e.Text) }) &&
		slices.ContainsFunc(line, func(e Entry) bool {
			_, err := policy.ParseRule(strings.Trim(strings.ReplaceAll(e.Text, `\.`, "."), "^$"))
			return err == nil || errors.Is(err, policy.ErrPath) && strings.HasPrefix(e.Text, "http") && !strings.Contains(e.Text, "@")
		})
}
