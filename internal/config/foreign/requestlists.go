package foreign

import (
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
)

// The keys of an object in a list of rules on requests.
var (
	srtEntryKeys    = []string{"path", "when", "unless", "reason", "yesLasts"}
	claudeEntryKeys = []string{"domain", "access", "path", "when", "unless", "reason", "yesLasts", "yesCovers"}
)

// srtRequests reads a list such as allowRead, whose entries are "host/path", alone or in an object.
func (l *List) srtRequests(f *File, list *document.Node, byMethod bool) (entries []requestEntry) {
	for _, item := range l.items(f, list) {
		paths, unkept := l.requestTargets(f, item, "path", srtEntryKeys)
		for _, path := range paths {
			host, _, _ := strings.Cut(path.Text, "/")
			entries = append(entries, requestEntry{Entry{host, path.Source}, path.Text[len(host):], byMethod, unkept})
		}
	}
	return entries
}

// claudeRequests reads sandbox.network.allow, ask or deny. access is the one value of that key
// which narrows an entry of this list.
func (l *List) claudeRequests(f *File, list *document.Node, access string) (entries []requestEntry) {
	for _, item := range l.items(f, list) {
		hosts, unkept := l.requestTargets(f, item, "domain", claudeEntryKeys)
		given := item.Get("access")
		if given != nil && given.Word() != access {
			l.fail(f.at(given), "access can only be %q in %s", access, list.Key)
		}
		paths := l.oneOrSeveral(f, item.Get("path"))
		if len(paths) == 0 {
			paths = []Entry{{}}
		}
		if !l.admit(f, f.at(item), len(hosts)*(len(paths)-1)) {
			break
		}
		for _, host := range hosts {
			for _, path := range paths {
				entries = append(entries, requestEntry{host, path.Text, given != nil, unkept})
			}
		}
	}
	return entries
}

// requestTargets returns what an item is about, which an object has at key, and the parts of the
// item that cannot be kept.
func (l *List) requestTargets(f *File, item *document.Node, key string, known []string) (targets []Entry, unkept []string) {
	if !item.Is(document.Table) {
		return l.oneOrSeveral(f, item), nil
	}
	for _, member := range item.Children {
		switch {
		case member.Key == "when":
			unkept = append(unkept, unkeptCondition)
		case member.Key == "unless":
			unkept = append(unkept, unkeptException)
		case !slices.Contains(known, member.Key):
			l.remark(f.at(member), Warning, Surprise, "%.80q %s", member.Key, unknownNetworkKey)
			unkept = append(unkept, "it has an unknown key")
		}
	}
	if targets = l.oneOrSeveral(f, item.Get(key)); len(targets) == 0 {
		l.fail(f.at(item), "this entry needs a %s", key)
	}
	return targets, unkept
}

func (l *List) oneOrSeveral(f *File, node *document.Node) []Entry {
	if node.Is(document.Array) {
		return l.entries(f, node)
	} else if !l.expect(f, node, document.String) {
		return nil
	}
	return []Entry{{node.Text, f.at(node)}}
}

// needingApproval marks entries that their tool asks about. No rule asks, so they become denials.
func needingApproval(entries []requestEntry) []requestEntry {
	for i := range entries {
		entries[i].unkept = append([]string{unkeptQuestion}, entries[i].unkept...)
	}
	return entries
}
