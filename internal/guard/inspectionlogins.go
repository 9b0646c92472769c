//go:build linux

package guard

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/registry"
)

// judges holds the guard's own Judge, and one for each user who has joined it with logins. A user's
// accounts are thus open only to that user's processes.
type judges struct {
	mu     sync.Mutex
	own    *provider.Judge
	byUser map[uint32]userJudge
	// issued is nil for a run, which has no later daemon. It is closed when the last Judge is collected.
	issued *os.File
}

type userJudge struct {
	*provider.Judge
	logins []byte // as they are stored
}

// issuedFile has its format's number in its name.
const issuedFile = "issued-v1"

func loginsFile(entry registry.Entry, uid uint32) string {
	return besideState(entry, fmt.Sprintf("logins-%d.json", uid))
}

// SaveLogins tells a guard the accounts of a user whose command is about to start in it.
func SaveLogins(entry registry.Entry, uid uint32, logins provider.Logins) error {
	data, err := json.Marshal(logins)
	if err != nil {
		return err
	}
	return renameio.WriteFile(loginsFile(entry, uid), data, 0o600)
}

func (v gatewayView) Judge(uid uint32) *provider.Judge {
	var stored []byte
	if !v.entry.IsRun() && v.Policy().Inspect.Value { // only the narrow presets know accounts
		stored, _ = os.ReadFile(loginsFile(v.entry, uid))
	}
	j := &v.inspection.judges
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.own == nil {
		if !v.entry.IsRun() {
			var err error
			j.issued, err = os.OpenFile(besideState(v.entry, issuedFile), os.O_RDWR|os.O_CREATE, 0o600)
			v.warn(err)
		}
		j.own, j.byUser = v.newJudge(v.options.Logins, ""), map[uint32]userJudge{}
	}
	if len(stored) == 0 {
		return j.own
	}
	if !bytes.Equal(stored, j.byUser[uid].logins) {
		var logins provider.Logins
		v.warn(json.Unmarshal(stored, &logins))
		j.byUser[uid] = userJudge{v.newJudge(logins, fmt.Sprintf("%d %x", uid, sha256.Sum256(stored))), stored}
	}
	return j.byUser[uid].Judge
}

// newJudge returns a Judge that inherits what was issued to earlier ones of the same owner.
func (g *Guard) newJudge(logins provider.Logins, owner string) *provider.Judge {
	vault := func() *inspect.Vault { return g.inspection.inForce.Load().Vault }
	return provider.New(provider.Options{
		Placeholder: func(secret string) string { return vault().Placeholder(secret) },
		Logins:      logins, Transport: inspect.NewTransport(vault, g.Policy), SpoolDir: spoolFolder,
		Issued: provider.Issued{File: g.inspection.judges.issued, Owner: owner},
	})
}
