package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/egressd/egressd/policy"
)

// Source gives the real value of a secret, or "" if it is not set.
type Source func(policy.Secret) (string, error)

// SecretsFrom returns the source that reads a secret's file, or else its variable.
func SecretsFrom(getenv func(string) string, readFile func(string) ([]byte, error)) Source {
	return func(secret policy.Secret) (string, error) {
		if secret.File == "" {
			return getenv(secret.Name), nil
		}
		content, err := readFile(secret.File)
		return string(content), err
	}
}

// Vault holds the values of one policy's secrets. The zero value holds none.
type Vault struct {
	entries []vaultEntry
	sets    sync.Map // the *Secrets for each choice of entries, of which the policy allows only so many
}

type vaultEntry struct {
	definition policy.Secret
	secret     Secret
	err        error // why there is no secret
}

// NewVault reads the secrets of a guard. One that cannot be read shuts its hosts, and is in Err.
// Each keeps its placeholder in earlier, which running programs hold, whatever its value is now.
func NewVault(guard string, definitions []policy.Secret, source Source, earlier map[string]string) *Vault {
	v := &Vault{}
	for _, definition := range definitions {
		e := vaultEntry{definition: definition}
		value, err := source(definition)
		switch {
		case err == nil && value == "" && definition.Optional:
			continue
		case err == nil && value == "" && definition.File == "":
			err = errors.New("its variable is not set, and it has no file")
		case err == nil:
			e.secret, err = NewSecret(guard, definition.Name, value)
		}
		if err != nil {
			e.err = fmt.Errorf("the secret %s cannot be used: %w", definition.Name, err)
		}
		e.secret.Placeholder = cmp.Or(earlier[definition.Name], e.secret.Placeholder)
		v.entries = append(v.entries, e)
	}
	return v
}

// Err says which secrets could not be read.
func (v *Vault) Err() (err error) {
	for _, e := range v.entries {
		err = errors.Join(err, e.err)
	}
	return err
}

// Placeholder returns "" for a secret that has never had a value.
func (v *Vault) Placeholder(name string) string {
	if i := slices.IndexFunc(v.entries, func(e vaultEntry) bool { return e.definition.Name == name }); i >= 0 {
		return v.entries[i].secret.Placeholder
	}
	return ""
}

// Placeholders returns that of every secret, by name.
func (v *Vault) Placeholders() map[string]string {
	placeholders := map[string]string{}
	for _, e := range v.entries {
		placeholders[e.definition.Name] = e.secret.Placeholder
	}
	return placeholders
}

// For returns the secrets that are bound to a folded name and a port. It fails if one has no value.
func (v *Vault) For(name string, port uint16) (*Secrets, error) {
	var list []Secret
	var key string
	for _, e := range v.entries {
		if !e.definition.BoundTo(name, port) {
			continue
		}
		if e.err != nil {
			return nil, e.err
		}
		list, key = append(list, e.secret), key+" "+e.definition.Name
	}
	if list == nil {
		return nil, nil
	}
	set, known := v.sets.Load(key)
	if !known {
		set, _ = v.sets.LoadOrStore(key, NewSecrets(list))
	}
	return set.(*Secrets), nil
}

// All returns every secret that has a value.
func (v *Vault) All() *Secrets {
	var list []Secret
	for _, e := range v.entries {
		if e.err == nil {
			list = append(list, e.secret)
		}
	}
	return NewSecrets(list)
}
