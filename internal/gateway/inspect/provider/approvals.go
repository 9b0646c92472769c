package provider

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

const (
	approvalsFormat = 1
	// maxApprovals bounds a file of root's that a member can add to. The oldest go first.
	maxApprovals = 4096
)

// Approvals is the file, which only root can write, of the sign-ins that one user has approved.
// An agent can rewrite the user's own files, and would otherwise choose the account of the next run.
//
// One list serves all of the user's configuration folders, since an agent can also fill a folder
// that no run has used yet.
type Approvals struct{ Path string }

type storedApprovals struct {
	Format int `json:"format"`
	// Approved holds the fingerprint of each sign-in, oldest first.
	Approved []string `json:"approved"`
}

func (s SignIn) fingerprint() string { return digest(factKey(s.Service, string(s.kind), s.value)) }

// Review is what a run makes of the sign-ins that it found.
type Review struct {
	// Approved may be used, and Waiting needs the user's approval first.
	Approved, Waiting SignIns
}

// reviewSince sorts the sign-ins that were found. A user's first run approves them all. A later one
// approves those that the mark covers. If the list cannot be read, only variables are approved.
func (a Approvals) reviewSince(mark idleMark, found SignIns) (Review, error) {
	approved, err := a.readOrStart(found)
	own := slices.DeleteFunc(review(found, approved).Waiting, func(s SignIn) bool { return !mark.covers(s) })
	if err == nil && len(own) > 0 {
		approved = append(approved, fingerprints(own)...)
		err = a.write(approved)
	}
	return review(found, approved), err
}

func review(found SignIns, approved []string) (r Review) {
	for _, s := range found {
		if s.file == "" || slices.Contains(approved, s.fingerprint()) {
			r.Approved = append(r.Approved, s)
		} else if found.needsApproval(s) {
			r.Waiting = append(r.Waiting, s)
		}
	}
	return r
}

// Approve approves the sign-ins that are waiting. It returns those that need approval, as they stood before.
func (a Approvals) Approve(found SignIns) (Review, error) {
	approved, err := a.read()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Review{}, err
	}
	before := review(found, approved)
	before.Approved = slices.DeleteFunc(before.Approved, func(s SignIn) bool { return !found.needsApproval(s) })
	return before, a.write(append(approved, fingerprints(before.Waiting)...))
}

// Forget withdraws every approval. It leaves an empty list, or the next run would count as the first.
func (a Approvals) Forget() error { return errors.Join(a.write([]string{}), a.removeMark()) }

func fingerprints(signIns SignIns) []string {
	list := []string{}
	for _, s := range signIns {
		if s.file != "" {
			list = append(list, s.fingerprint())
		}
	}
	return list
}

func (a Approvals) readOrStart(found SignIns) ([]string, error) {
	if approved, err := a.read(); !errors.Is(err, fs.ErrNotExist) {
		return approved, err
	}
	first := fingerprints(found)
	if err := a.write(first); err != nil {
		return nil, err
	}
	return first, nil
}

func (a Approvals) read() ([]string, error) {
	content, err := os.ReadFile(a.Path)
	if err != nil {
		return nil, fmt.Errorf("read the approved accounts: %w", err)
	}
	var stored storedApprovals
	if err := json.Unmarshal(content, &stored); err != nil || stored.Format != approvalsFormat {
		return nil, fmt.Errorf("%s is damaged, or from a later egressd: `egressd trust --accounts --forget` starts it afresh", a.Path)
	}
	return stored.Approved, nil
}

func (a Approvals) write(approved []string) error {
	content, err := json.Marshal(storedApprovals{approvalsFormat, approved[max(0, len(approved)-maxApprovals):]})
	if err = errors.Join(err, a.makeFolder()); err == nil {
		err = renameio.WriteFile(a.Path, content, 0o600, renameio.WithTempDir(filepath.Dir(a.Path)))
	}
	if err != nil {
		return fmt.Errorf("record the approved accounts: %w", err)
	}
	return nil
}

func (a Approvals) makeFolder() error {
	folder := filepath.Dir(a.Path)
	// Users read their trusted copies through the folder above, which this may be the first to make.
	return errors.Join(os.MkdirAll(folder, 0o700), os.Chmod(filepath.Dir(folder), 0o755))
}
