//go:build linux

package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/asuser"
)

const (
	ownerFile     = "owner.json"
	maxNameLength = 48
	// maxRuns keeps one user from filling the tables that all guards on a machine share.
	maxRuns = 64
)

// Owner says whose a run's guard is. Other guards belong to the machine, and have none.
type Owner struct {
	UID int
	// Rights are those with which to open the files that the user has named.
	Rights syscall.Credential
	// IsMember says that the user started the run with no claim to root's rights.
	IsMember bool
	// Name is unique among the user's running guards.
	Name string
	// Folder is where the command started.
	Folder string
	// Project is the path of the egressd.toml whose trusted copy applies whenever there is one.
	// It is empty for a run that named its policy files.
	Project string
	// ReadOnce has the SHA-256 of each policy file that others than root can change, by its path.
	// The run keeps such a file as it first read it.
	ReadOnce map[string][]byte
	// PID is that of the `egressd run`.
	PID int
}

// Owner returns the guard's owner, if it has one. Only root and the owner can tell.
func (e Entry) Owner() (Owner, bool) { return readOwner(e.path(ownerFile)) }

func readOwner(path string) (owner Owner, found bool) {
	text, err := os.ReadFile(path)
	return owner, err == nil && json.Unmarshal(text, &owner) == nil
}

// DisplayName is what people call the guard: a run's name, or else its cgroup.
func (e Entry) DisplayName() string {
	owner, _ := e.Owner()
	return cmp.Or(owner.Name, e.Name)
}

// IsOwnedBy reports whether the guard is one of that user's runs.
func (e Entry) IsOwnedBy(uid int) bool {
	owner, found := e.Owner()
	return found && owner.UID == uid
}

// Visible returns the guards of List that a user may see: the machine's, and that user's own runs.
// Root sees all.
func Visible(uid int) []Entry {
	return slices.DeleteFunc(List(), func(e Entry) bool { return uid != 0 && e.IsRun() && !e.IsOwnedBy(uid) })
}

// SetOwner records the owner of a run whose guard is about to start. Without a Name, the run is
// named after its folder.
func (e Entry) SetOwner(owner Owner) error {
	return amongAllGuards(func() error {
		taken := runNames(owner.UID)
		switch {
		case len(taken) >= maxRuns && owner.UID != 0:
			return fmt.Errorf("you have %d runs going, which is the limit: end one first", maxRuns)
		case owner.Name == "":
			owner.Name = nameAfter(owner.Folder, taken)
		case slices.Contains(taken, owner.Name):
			return fmt.Errorf("you have a run named %s already: choose another --name", owner.Name)
		}
		text, err := json.Marshal(owner)
		if err := errors.Join(err, makePublicFolder(e.path(""))); err != nil {
			return err
		}
		if err := e.publish(ownerFile, string(text)); err != nil {
			return err
		}
		_ = asuser.LetRead(e.path(ownerFile), owner.UID) // without access lists, others can read the names
		return nil
	})
}

// runNames returns the names of a user's runs, those that are still starting included.
func runNames(uid int) (names []string) {
	files, _ := filepath.Glob(filepath.Join(root, "*", ownerFile))
	for _, file := range files {
		if owner, found := readOwner(file); found && owner.UID == uid && unix.Kill(owner.PID, 0) == nil {
			names = append(names, owner.Name)
		}
	}
	return names
}

// A name has no space, because sudoers compares arguments as one string, and a rule for
// `--cgroup agent.slice -- *` would match a run named "agent.slice -- x". It has no slash and no
// unit's ending, so that it cannot be taken for a cgroup.
var (
	notInNames = regexp.MustCompile(`[^\pL\pN._-]+`)
	unitEnding = regexp.MustCompile(`\.(slice|scope|service)$`)
)

// CheckRunName returns why a run cannot have this name, or nil.
func CheckRunName(name string) error {
	if name == "" || name != plainName(name) {
		return fmt.Errorf("%q cannot name a run: use up to %d letters, digits, dots, dashes and underscores, "+
			"with no dot or dash at either end and no systemd unit's ending", name, maxNameLength)
	}
	return nil
}

func plainName(text string) string {
	text = fmt.Sprintf("%.*s", maxNameLength, notInNames.ReplaceAllString(text, "-"))
	return unitEnding.ReplaceAllString(strings.Trim(text, ".-"), "-$1")
}

func nameAfter(folder string, taken []string) string {
	stem := cmp.Or(plainName(filepath.Base(folder)), "run")
	name := stem
	for n := 2; slices.Contains(taken, name); n++ {
		name = fmt.Sprintf("%s-%d", stem, n)
	}
	return name
}
