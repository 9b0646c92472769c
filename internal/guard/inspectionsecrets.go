//go:build linux

package guard

import (
	"errors"
	"os"
	"time"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/policy"
)

const (
	// secretsPatience is how long the reply to a reload, which is in force already, waits for the secrets' files.
	secretsPatience = 2 * time.Second
	// maxSecretFile bounds what is kept of a file. It is well above the longest value.
	maxSecretFile = 64 << 10
)

var (
	errStillReading = errors.New("its file is still being read")
	errLargeFile    = errors.New("its file is far larger than a secret")
)

// secretFiles holds what was read from the secrets' files. A member can name a file that never
// answers, so once the guard has started none is read under g.changing, which guards these fields.
type secretFiles struct {
	byDefinition map[string]secretFile
	// latest is closed when the read that started last is in force.
	latest chan struct{}
}

type secretFile struct {
	value string
	err   error
	// read tells the read that counts from an earlier one that ends later.
	read chan struct{}
}

func (g *Guard) secretSource() inspect.Source {
	if g.options.Secret != nil {
		return g.options.Secret
	}
	return inspect.SecretsFrom(os.Getenv, foreign.ReadFile)
}

// secretValue touches no file. The caller holds g.changing.
func (g *Guard) secretValue(secret policy.Secret) (string, error) {
	if secret.File == "" {
		return g.secretSource()(secret)
	}
	file := g.inspection.files.byDefinition[secret.String()]
	return file.value, file.err
}

func (g *Guard) readSecretFile(secret policy.Secret) secretFile {
	value, err := g.secretSource()(secret)
	if len(value) > maxSecretFile {
		return secretFile{err: errLargeFile}
	}
	return secretFile{value: value, err: err}
}

// readFirstSecrets reads the files of the policy that a guard starts with.
func (g *Guard) readFirstSecrets(p *policy.Policy) {
	g.inspection.files.byDefinition = map[string]secretFile{}
	for _, secret := range p.AllSecrets() {
		if secret.File != "" {
			g.inspection.files.byDefinition[secret.String()] = g.readSecretFile(secret)
		}
	}
}

// startReadingSecrets reads the files of a policy's new secrets in the background, or with again
// those of all. A new secret's hosts are shut meanwhile. The caller holds g.changing.
func (g *Guard) startReadingSecrets(p *policy.Policy, again bool) {
	files, done := &g.inspection.files, make(chan struct{})
	var secrets []policy.Secret
	for _, secret := range p.AllSecrets() {
		file, known := files.byDefinition[secret.String()]
		if secret.File == "" || known && !again {
			continue
		}
		if file.read = done; !known {
			file.err = errStillReading
		}
		files.byDefinition[secret.String()], secrets = file, append(secrets, secret)
	}
	if len(secrets) > 0 {
		files.latest = done
		go g.finishReadingSecrets(secrets, done)
	}
}

func (g *Guard) finishReadingSecrets(secrets []policy.Secret, done chan struct{}) {
	defer close(done)
	results := map[string]secretFile{}
	for _, secret := range secrets {
		results[secret.String()] = g.readSecretFile(secret)
	}
	g.changing.Lock()
	defer g.changing.Unlock()
	for definition, result := range results {
		if g.inspection.files.byDefinition[definition].read == done {
			g.inspection.files.byDefinition[definition] = result
		}
	}
	if g.undo != nil { // the guard is still served
		g.switchInspection(g.Policy())
	}
}

// reloadSecrets follows a reload, and reads the files again. A run keeps what it first read: the
// caller's files are the agent's too, and it must not be able to put another account's key there.
func (g *Guard) reloadSecrets() {
	g.changing.Lock()
	g.startReadingSecrets(g.Policy(), !g.entry.IsRun())
	done := g.inspection.files.latest
	g.inspection.files.latest = nil
	g.changing.Unlock()
	if done != nil {
		awaitAtMost(done, secretsPatience)
	}
}
