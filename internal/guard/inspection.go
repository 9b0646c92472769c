//go:build linux

package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/renameio/v2"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/inspect/trust"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

// spoolFolder holds large request bodies, in unnamed files, while they are checked.
const spoolFolder = "/var/lib/egressd"

// inspection is the guard's part in reading requests.
type inspection struct {
	inForce atomic.Pointer[gateway.Inspection]
	trust   atomic.Pointer[trust.Guard]
	judges  judges
	files   secretFiles
	// published is what this daemon last wrote for ReadTrust. Its first write also takes the roots that the machine has now.
	published []byte
}

func (v gatewayView) Inspection() *gateway.Inspection       { return v.inspection.inForce.Load() }
func (v gatewayView) Has(name string, addr netip.Addr) bool { return v.grants.Has(name, addr) }
func (v gatewayView) Addresses(name string) []netip.Addr    { return v.grants.Addresses(name) }
func (v gatewayView) Publish(e event.Event)                 { v.publishEvent(e) }

func besideState(entry registry.Entry, name string) string {
	return filepath.Join(filepath.Dir(entry.StateFile()), name)
}

// TrustFolder is where a guard keeps the files that make services and containers trust it.
func TrustFolder(entry registry.Entry) string { return besideState(entry, "trust") }

func trustFile(entry registry.Entry) string { return besideState(entry, "trust.json") }

// Trust returns what the guard's clients must be told.
func (g *Guard) Trust() trust.Guard { return *g.inspection.trust.Load() }

// SecretsErr says which of the policy's secrets have no value. Their hosts are shut.
func (g *Guard) SecretsErr() error { return g.inspection.inForce.Load().Vault.Err() }

func (g *Guard) secretWarnings() (lines []string) {
	if i := g.inspection.inForce.Load(); i != nil && i.Vault.Err() != nil {
		for line := range strings.SplitSeq(i.Vault.Err().Error(), "\n") {
			lines = append(lines, line+"; requests to its hosts are refused")
		}
	}
	return lines
}

// ReadTrust is Trust for any guard, with or without its daemon.
func ReadTrust(entry registry.Entry) (t trust.Guard, _ error) {
	data, err := os.ReadFile(trustFile(entry))
	if errors.Is(err, fs.ErrNotExist) {
		return t, nil
	} else if err != nil {
		return t, err
	}
	return t, json.Unmarshal(data, &t)
}

// switchInspection readies what a policy needs in order to read requests. It cannot fail, since a
// change that narrows must not: the hosts for which something is missing are shut instead. The
// caller holds g.changing.
func (g *Guard) switchInspection(p *policy.Policy) {
	var next gateway.Inspection
	var earlier trust.Guard
	if old := g.inspection.inForce.Load(); old != nil {
		next, earlier = *old, g.Trust()
		g.startReadingSecrets(p, false)
	} else {
		g.readFirstSecrets(p)
		earlier, _ = ReadTrust(g.entry) // without it, the placeholders are made anew
	}
	next.Vault = inspect.NewVault(g.entry.Name, p.AllSecrets(), g.secretValue, earlier.Placeholders)
	if next.Authority == nil && (earlier.Root != nil || inspectsAnything(p)) {
		var err error
		next.Authority, err = inspect.OpenAuthority(besideState(g.entry, "authority.pem"))
		g.warn(errors.Join(err, os.MkdirAll(spoolFolder, 0o755)))
	}
	t := trustFor(p, &next)
	g.inspection.inForce.Store(&next)
	g.inspection.trust.Store(&t)
	if next.Authority != nil {
		g.warn(g.publishTrust(t))
	}
}

func inspectsAnything(p *policy.Policy) bool {
	return p.Inspect.Value || len(p.AllSecrets()) > 0 ||
		slices.ContainsFunc(p.Rules[:], func(rules []policy.Rule) bool {
			return slices.ContainsFunc(rules, policy.Rule.IsRequest)
		})
}

func trustFor(p *policy.Policy, i *gateway.Inspection) trust.Guard {
	if i.Authority == nil {
		return trust.Guard{}
	}
	all := sync.OnceValue(i.Vault.All) // only the start of a run needs it
	t := trust.Guard{
		Root: i.Authority.Root(), Placeholders: i.Vault.Placeholders(), SecretFiles: map[string]string{},
		GitHubOverHTTPS: p.Narrows("github.com"), Services: p.Services(),
		Conceal: func(text string) string { return all().Conceal(text) },
	}
	for _, secret := range p.AllSecrets() {
		if secret.File != "" {
			t.SecretFiles[secret.File] = t.Placeholders[secret.Name]
		}
	}
	return t
}

// publishTrust writes what ReadTrust reads and, unless the guard is a run's, the files in TrustFolder.
func (g *Guard) publishTrust(t trust.Guard) error {
	data, err := json.Marshal(t)
	if err != nil || slices.Equal(g.inspection.published, data) {
		return err
	}
	if !g.entry.IsRun() {
		err = writeTrustFolder(t, TrustFolder(g.entry))
	}
	if err == nil {
		err = renameio.WriteFile(trustFile(g.entry), data, 0o600)
	}
	if err != nil {
		g.inspection.published = nil
		return fmt.Errorf("clients cannot be told to trust the guard: %w", err)
	}
	g.inspection.published = data
	return registry.ShareWithReaders(trustFile(g.entry), 0o640)
}

func writeTrustFolder(t trust.Guard, folder string) error {
	setup, err := t.Portable(folder, nil)
	err = errors.Join(err, os.MkdirAll(folder, 0o755), os.Chmod(folder, 0o755))
	for path, content := range setup.Files {
		err = errors.Join(err, renameio.WriteFile(path, content, 0o644, renameio.IgnoreUmask()))
	}
	return err
}
