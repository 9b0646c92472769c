package foreign

import (
	"path"
	"slices"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

var secretKeys = []string{"hosts", "file"}

// AddRepos adds patterns for repositories, and records each that cannot stand as Fatal.
func (l *List) AddRepos(entries []Entry) {
	for _, entry := range entries {
		if repo, err := policy.ParseRepo(entry.Text); !l.reject(entry.Source, err) {
			l.Layer.Repos = append(l.Layer.Repos, policy.Setting[policy.Repo]{Value: repo, Source: entry.Source})
		}
	}
}

// AddSecrets adds secrets that are spelled as the flag takes them.
func (l *List) AddSecrets(entries []Entry) {
	for _, entry := range entries {
		if secret, err := policy.ParseSecret(entry.Text, entry.Source); !l.reject(entry.Source, err) {
			l.Layer.Secrets = append(l.Layer.Secrets, secret)
		}
	}
}

// parseEach returns the entries that parse, and records the others as Fatal.
func (l *List) parseEach(entries []Entry, parse func(string) (policy.Rule, error)) (rules []policy.Rule) {
	for _, entry := range entries {
		if rule, err := parse(entry.Text); !l.reject(entry.Source, err) {
			rule.Source = entry.Source
			rules = append(rules, rule)
		}
	}
	return rules
}

// readSecret reads one [secrets.NAME]. No message repeats a value, which may be the secret itself.
func (native) readSecret(f *File, table *document.Node, l *List) {
	if !table.Is(document.Table) {
		l.fail(f.at(table), `a secret is a table, and a policy never holds its value: write [secrets.NAME], then hosts = ["api.example.com"]`)
		return
	}
	faults := len(l.Remarks)
	for _, member := range table.Children {
		if slices.Contains(nativeKeys, member.Key) {
			l.fail(f.at(member), "%s stands below [secrets.NAME], so it is part of that table; move it above the first table", member.Key)
		} else if !slices.Contains(secretKeys, member.Key) {
			l.unknownKey(f, member, secretKeys)
		}
	}
	var hosts []string
	for _, entry := range l.entries(f, table.Get("hosts")) {
		hosts = append(hosts, entry.Text)
	}
	file := table.Get("file")
	if l.expect(f, file, document.String) && !path.IsAbs(file.Text) {
		l.fail(f.at(file), "a secret's file is an absolute path, such as /etc/egressd/secrets/deploy")
	}
	if len(l.Remarks) > faults {
		return
	}
	if secret, err := policy.NewSecret(table.Key, hosts, file.Word(), f.at(table)); !l.reject(f.at(table), err) {
		l.Layer.Secrets = append(l.Layer.Secrets, secret)
	}
}
