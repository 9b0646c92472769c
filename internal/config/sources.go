package config

import (
	"os"
	"path/filepath"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// Sources is what the policy flags say.
type Sources struct {
	// Files is empty for DefaultPath, which may be absent.
	Files []string
	// Copies apply after Files, or after DefaultPath.
	Copies               []Copy `json:"-"`
	Allow, Deny, Presets []string
	Repos, Secrets       []string
	Mode                 string
	Inspect              *bool
	// RootOnly refuses a file that anyone but root can change or replace.
	RootOnly bool
	// Open stands in for os.OpenFile on Files, so that root can read them with another user's
	// rights. The default and managed files are the machine's, and are opened directly.
	Open func(path string, flag int, perm os.FileMode) (*os.File, error) `json:"-"`
}

// Copy is a file whose content the caller supplies, such as the trusted copy of a project's list.
type Copy struct {
	Name string // what messages and events call it; its extension tells the syntax
	// Read is called by each Load, and by Loaded.Stale. If its error is fs.ErrNotExist, the copy is left out.
	Read func() ([]byte, error)
}

// Flags spells the sources as the arguments that give them, with absolute paths. Copies have no flag.
func (s Sources) Flags() []string {
	var words []string
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				words = append(words, "--"+flag, value)
			}
		}
	}
	for _, path := range s.Files {
		path, _ = filepath.Abs(path) // it has been read by that name
		add("policy", path)
	}
	add("preset", s.Presets...)
	add("allow", s.Allow...)
	add("deny", s.Deny...)
	add("repo", s.Repos...)
	add("secret", s.Secrets...)
	add("mode", s.Mode)
	if s.Inspect != nil && *s.Inspect {
		words = append(words, "--inspect")
	} else if s.Inspect != nil {
		words = append(words, "--inspect=false")
	}
	return words
}

func readFlags(s Sources) *foreign.List {
	flags := &foreign.List{}
	flags.AddRules(policy.AllowList, flagEntries("--allow", s.Allow))
	flags.AddRules(policy.DenyList, flagEntries("--deny", s.Deny))
	for _, entry := range flagEntries("--preset", s.Presets) {
		flags.AddPreset(entry.Text, entry.Source)
	}
	flags.AddRepos(flagEntries("--repo", s.Repos))
	flags.AddSecrets(flagEntries("--secret", s.Secrets))
	if s.Inspect != nil {
		flags.Layer.Inspect = &policy.Setting[bool]{Value: *s.Inspect, Source: policy.Source{File: "--inspect"}}
	}
	if s.Mode != "" {
		flags.SetMode(s.Mode, policy.Source{File: "--mode"})
	}
	return flags
}

func flagEntries(flag string, values []string) []foreign.Entry {
	entries := make([]foreign.Entry, len(values))
	for i, value := range values {
		entries[i] = foreign.Entry{Text: value, Source: policy.Source{File: flag}}
	}
	return entries
}
