package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	// MaxPathLength bounds the path of a request that is judged by its path.
	MaxPathLength = 16 << 10
	// maxDecodings is how many times a chain of servers is taken to decode a path.
	maxDecodings = 4
)

// SplitPath returns the decoded segments of a request's path. A "/" at the end adds none. It
// reports false where some server could read the path as one outside those segments: for dot
// segments, backslashes and doubled slashes, however they are encoded.
func SplitPath(path string) (segments []string, certain bool) { return splitPath(nil, path) }

// splitPath is SplitPath with room for the result.
func splitPath(room []string, path string) (segments []string, certain bool) {
	if !strings.HasPrefix(path, "/") || len(path) > MaxPathLength || strings.ContainsAny(path, "?# ") {
		return nil, false
	}
	if room, certain = readLoosely(room, path); !certain {
		return nil, false
	}
	segments = appendSegments(room[:0], path)
	for i, segment := range segments {
		var err error
		if segments[i], err = url.PathUnescape(segment); err != nil {
			return nil, false
		}
	}
	return segments, true
}

func splitSegments(path string) []string { return appendSegments(nil, path) }

func appendSegments(segments []string, path string) []string {
	path = strings.TrimSuffix(path, "/")
	segments = slices.Grow(segments, strings.Count(path, "/"))
	for more := path != ""; more; {
		var segment string
		segment, _, more = strings.Cut(path[1:], "/")
		segments, path = append(segments, segment), path[1+len(segment):]
	}
	return segments
}

// loosestReading returns the segments that the most lenient server would see: one that decodes
// again and again, folds Unicode and letter case, and drops what follows a ";". A deny rule is
// held against this reading too.
func loosestReading(path string) (segments []string, certain bool) { return readLoosely(nil, path) }

// readLoosely is loosestReading with room for the result.
func readLoosely(room []string, path string) (segments []string, certain bool) {
	for round := 0; strings.ContainsFunc(path, func(r rune) bool { return r == '%' || r >= utf8.RuneSelf }); round++ {
		decoded := norm.NFKC.String(decodeLeniently(path))
		if decoded == path {
			break
		}
		if path = decoded; round == maxDecodings {
			return nil, false
		}
	}
	// Bytes that are not UTF-8 include the overlong forms of "." and "/".
	if !utf8.ValidString(path) || strings.ContainsFunc(path, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }) {
		return nil, false
	}
	segments = appendSegments(room[:0], strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, path))
	for i, segment := range segments {
		if end := strings.IndexAny(segment, ";?#"); end >= 0 {
			segment = segment[:end]
		}
		// Windows drops the dots and spaces that end a name. Go's "..." is no dot segment anywhere.
		if segments[i] = strings.TrimRight(segment, ". "); segments[i] == "" && segment != "..." {
			return nil, false
		}
	}
	return segments, true
}

// decodeLeniently decodes %XX and the %uXXXX of IIS, and keeps any other "%".
func decodeLeniently(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		if text[i] != '%' {
			decoded = append(decoded, text[i])
		} else if value, isHex := hexAt(text, i+1, 2); isHex {
			decoded, i = append(decoded, byte(value)), i+2
		} else if value, isHex := hexAt(text, i+2, 4); isHex && text[i+1]|0x20 == 'u' {
			decoded, i = utf8.AppendRune(decoded, value), i+5
		} else {
			decoded = append(decoded, '%')
		}
	}
	return string(decoded)
}

func hexAt(text string, start, digits int) (value rune, isHex bool) {
	if start+digits > len(text) {
		return 0, false
	}
	for _, c := range []byte(lowerASCII(text[start : start+digits])) {
		digit := strings.IndexByte("0123456789abcdef", c)
		if digit < 0 {
			return 0, false
		}
		value = value<<4 | rune(digit)
	}
	return value, true
}

func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}

// parsePathPattern folds the path of a rule: one spelling for each byte, and no "/" at the end.
func parsePathPattern(path string) (string, error) {
	switch _, certain := SplitPath(path); {
	case path == "":
		return "", nil
	case strings.ContainsAny(path, "?#"):
		return "", errors.New("rules match paths, and no query or fragment: end it before the ? or #")
	case strings.ContainsFunc(path, unicode.IsSpace) || strings.Contains(path, "://"):
		return "", errors.New("a path holds no space or URL: write each as a rule of its own, and a space as %20")
	case !certain:
		return "", errors.New("servers disagree on what this path means: remove dot segments, backslashes, doubled slashes and stray % signs")
	case strings.Contains(path, "**"):
		return "", errors.New(`a path covers all that is below it, so it needs no "**"; a "*" stands for part of one segment`)
	}
	var folded strings.Builder
	for _, segment := range splitSegments(path) {
		parts := strings.Split(segment, "*")
		for i, part := range parts {
			decoded, _ := url.PathUnescape(part) // SplitPath has decoded it before
			parts[i] = escapeSegment(decoded)
		}
		folded.WriteString("/" + strings.Join(parts, "*"))
	}
	return folded.String(), nil
}

func escapeSegment(segment string) string {
	var escaped strings.Builder
	for _, c := range []byte(segment) {
		if c <= ' ' || c > '~' || strings.IndexByte("\"#%'*,/<>?[\\]^`{|}", c) >= 0 {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// pathHolds reports whether a rule's path is that of the decoded segments, or lies above it. A
// wildcard never matches an encoded slash, which many servers take for the end of the segment,
// unless the rule ends there anyway.
func pathHolds(pattern string, segments []string) bool {
	count, i := strings.Count(pattern, "/"), -1
	if count == 0 || count > len(segments) {
		return count == 0
	}
	for want := range strings.SplitSeq(pattern[1:], "/") {
		if i++; !segmentHolds(want, segments[i], i == count-1) {
			return false
		}
	}
	return true
}

func segmentHolds(want, segment string, isLast bool) bool {
	if strings.IndexByte(want, '*') < 0 && strings.IndexByte(want, '%') < 0 {
		return want == segment
	}
	parts := strings.Split(want, "*")
	for i := range parts {
		parts[i], _ = url.PathUnescape(parts[i])
	}
	isOpen := isLast && strings.HasSuffix(want, "*")
	return matchesParts(parts, segment) && (len(parts) == 1 || isOpen || !mayHoldSlash(segment))
}

func mayHoldSlash(segment string) bool {
	loose, _ := loosestReading("/" + segment + "x")
	return len(loose) != 1 || strings.ContainsAny(segment, ";?#%")
}

// pathMayHold reports whether any server could take a request's path to be at or below a rule's.
func pathMayHold(pattern, path string) bool {
	if pattern == "" {
		return true
	}
	segments, certain := SplitPath(path)
	if !certain || pathHolds(pattern, segments) {
		return true
	}
	wanted, _ := loosestReading(pattern)
	loose, _ := loosestReading(path)
	for i := range segments {
		// A server that splits before it decodes keeps an encoded slash inside the segment.
		pieces, _ := loosestReading("/" + escapeSegment(segments[i]))
		segments[i] = strings.Join(pieces, "/")
	}
	return startsWith(loose, wanted) || startsWith(segments, wanted)
}

func startsWith(segments, patterns []string) bool {
	return len(segments) >= len(patterns) && slices.EqualFunc(patterns, segments[:len(patterns)], matchesStars)
}

// matchesStars reports whether text matches a pattern in which "*" stands for any characters.
func matchesStars(pattern, text string) bool { return matchesParts(strings.Split(pattern, "*"), text) }

// matchesParts reports whether text consists of parts, in order, with anything between them.
func matchesParts(parts []string, text string) bool {
	text, found := strings.CutPrefix(text, parts[0])
	if !found || len(parts) == 1 {
		return found && text == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, text, found = strings.Cut(text, part); !found {
			return false
		}
	}
	return strings.HasSuffix(text, parts[len(parts)-1])
}
