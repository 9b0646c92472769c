package inspect

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/egressd/egressd/internal/gateway/inspect/provider"
)

// The limits on a secret's length. A shorter one would occur by chance in what is downloaded.
const (
	minSecret = 6
	maxSecret = 16 << 10
)

// Secret is a real value with the placeholder that the agent holds for it.
type Secret struct {
	Name, Placeholder string

	// shaped stands in for an echo. It differs from Placeholder only after a rotation.
	shaped string
	// value is a function so that no formatting verb can print it.
	value func() string
}

// NewSecret makes the placeholder that a guard gives for a value. It drops the white space and the
// byte order mark that an editor leaves around a value. No error quotes the value.
func NewSecret(guard, name, value string) (Secret, error) {
	value = strings.TrimSpace(strings.TrimPrefix(value, "\ufeff"))
	switch {
	case value == "":
		return Secret{}, errors.New("it is empty")
	case len(value) < minSecret || len(value) > maxSecret:
		return Secret{}, fmt.Errorf("it must have from %d to %d characters", minSecret, maxSecret)
	case strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' }):
		return Secret{}, errors.New("it must be one line of printable ASCII, since it goes in a header")
	}
	shaped := placeholder(guard+"\x00"+name, value)
	if shaped == value {
		return Secret{}, errors.New("it is a placeholder, not a real value")
	}
	return Secret{Name: name, Placeholder: shaped, shaped: shaped, value: func() string { return value }}, nil
}

// Secrets are those of one host. A nil *Secrets has none.
type Secrets struct {
	list []Secret
	echoes
}

// NewSecrets returns nil for an empty list.
func NewSecrets(list []Secret) *Secrets {
	if len(list) == 0 {
		return nil
	}
	return &Secrets{list: list, echoes: newEchoes(list)}
}

// Reveal returns a request header's value with the real values in place of their placeholders,
// inside Basic too.
func (s *Secrets) Reveal(header, value string) string {
	if s == nil {
		return value
	}
	revealed := s.reveal(value)
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
		if withSecret := s.reveal(string(login)); err == nil && withSecret != string(login) {
			revealed = scheme + " " + base64.StdEncoding.EncodeToString([]byte(withSecret))
		}
	}
	if revealed == value || !provider.MayHoldSecret(header) {
		return value
	}
	return revealed
}

func (s *Secrets) reveal(text string) string {
	for _, secret := range s.list {
		text = strings.ReplaceAll(text, secret.Placeholder, secret.value())
	}
	return text
}

// Conceal returns text with a placeholder in place of each real value.
func (s *Secrets) Conceal(text string) string {
	if s == nil || len(text) < s.shortest() {
		return text
	}
	data := []byte(text)
	s.Scrub(data)
	return string(data)
}
