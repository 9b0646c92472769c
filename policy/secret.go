package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Secret binds a credential to the hosts that may receive it. A policy never holds its value.
type Secret struct {
	Name  string // the variable in which the command finds the placeholder
	Hosts []Rule
	File  string // where the value is; if empty, it is in the caller's variable
	// Optional marks a preset's secret, which exists only if its variable is set.
	Optional bool
	Source   Source
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)

// NewSecret checks and folds a secret's definition. Its error does not repeat the source.
func NewSecret(name string, hosts []string, file string, source Source) (Secret, error) {
	secret := Secret{Name: strings.TrimSpace(name), File: file, Source: source}
	if !variableName.MatchString(secret.Name) {
		return Secret{}, errors.New("a secret is named as its variable is: letters, digits and _, such as DEPLOY_TOKEN")
	}
	if len(hosts) == 0 {
		return Secret{}, fmt.Errorf("the secret %s needs hosts: the names that may receive it", secret.Name)
	}
	for i, host := range hosts {
		rule, err := parseName(host)
		if err == nil {
			err = rule.Validate(AllowList)
		}
		if err != nil {
			// The text is left out, as someone may have typed the secret's value there.
			return Secret{}, fmt.Errorf("host %d of the secret %s: %w", i+1, secret.Name, cmp.Or(errors.Unwrap(err), err))
		}
		rule.Source = source
		secret.Hosts = append(secret.Hosts, rule)
	}
	return secret, nil
}

// ParseSecret reads the flag's form, "NAME=host[,host...]".
func ParseSecret(text string, source Source) (Secret, error) {
	name, hosts, _ := strings.Cut(text, "=")
	return NewSecret(name, strings.FieldsFunc(hosts, func(r rune) bool { return r == ',' }), "", source)
}

// String is the secret's folded definition.
func (s Secret) String() string {
	hosts := make([]string, len(s.Hosts))
	for i, host := range s.Hosts {
		hosts[i] = host.String()
	}
	slices.Sort(hosts)
	text := s.Name + "=" + strings.Join(slices.Compact(hosts), ",")
	if s.File != "" {
		text += " from " + s.File
	}
	return text
}

// BoundTo reports whether a folded name and a port are among the secret's hosts. A host that
// gives no port stands for all of them.
func (s Secret) BoundTo(name string, port uint16) bool {
	return slices.ContainsFunc(s.Hosts, func(host Rule) bool { return host.namesPort(name, port) })
}

func (s Secret) sharesHosts(other Secret) bool {
	return slices.ContainsFunc(s.Hosts, func(host Rule) bool {
		return slices.ContainsFunc(other.Hosts, func(theirs Rule) bool { return host.sharesHosts(&theirs) })
	})
}

func (r *Rule) namesPort(name string, port uint16) bool {
	return r.Pattern.Matches(name) && (!r.HasPorts() || r.Ports.Contains(port))
}

// AllSecrets returns the secrets that the layers define, each once, and those of the narrow presets.
func (p *Policy) AllSecrets() []Secret { return p.secrets }

func (p *Policy) addSecret(secret Secret) error {
	i := slices.IndexFunc(p.secrets, func(known Secret) bool { return known.Name == secret.Name })
	switch {
	case i < 0:
		p.secrets = append(p.secrets, secret)
	case p.secrets[i].String() != secret.String():
		return fmt.Errorf("%s: the secret %s is already defined at %s, and only that place can name its hosts",
			secret.Source, secret.Name, p.secrets[i].Source)
	}
	return nil
}

// ParseOpaque reads an entry of opaque: a name or a pattern, with or without a port.
func ParseOpaque(text string) (Rule, error) { return parseName(text) }

func parseName(text string) (Rule, error) {
	rule, err := ParseRule(text)
	if err == nil && (rule.Kind != NameRule || rule.prefixes() != nil || rule.IsRequest() || rule.Scheme != Other && rule.Scheme != TLS) {
		err = fmt.Errorf("%q: %w", text, errors.New("give the name of an HTTPS server, such as api.example.com, with no method or path"))
	}
	rule.Scheme = Other
	return rule, err
}
