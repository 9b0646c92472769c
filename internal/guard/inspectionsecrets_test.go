//go:build linux

package guard

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/policy"
)

func TestASecretsFileThatNeverAnswersDelaysNoChange(t *testing.T) {
	g, answer := start(t), make(chan struct{})
	file := filepath.Join(t.TempDir(), "policy.toml")
	must(t, os.WriteFile(file, []byte("allow = ['api.test']\n[secrets.TOKEN]\nhosts = ['api.test']\nfile = '/slow'\n"), 0o600))
	g.options.Secret = func(policy.Secret) (string, error) {
		<-answer
		return "a-made-up-value", nil
	}
	_, err := g.change(func(next *state) error {
		next.desired.sources.Files = []string{file}
		return nil
	})
	must(t, err)
	_, err = g.Reload(control.Request{})
	must(t, err)
	_, err = g.AllowFor([]string{"192.0.2.1"}, time.Hour, "test")
	must(t, err)
	wantOpen(t, g, "192.0.2.1", true)
	if _, err := g.inspection.inForce.Load().Vault.For("api.test", policy.HTTPSPort); !errors.Is(err, errStillReading) {
		t.Errorf("the secret's host should be shut, and got %v", err)
	}

	close(answer)
	_, err = g.Reload(control.Request{})
	if must(t, errors.Join(err, g.SecretsErr())); g.Trust().Placeholders["TOKEN"] == "" {
		t.Error("the secret did not come into force")
	}
}
