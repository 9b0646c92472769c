package foreign

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// Scope says whose settings a file holds. A higher one takes precedence.
type Scope uint8

// The scopes.
const (
	System Scope = iota
	User
	Project
	Local
	Managed
)

const dropInFolder = "managed-settings.d"

var managedNames = []string{"managed.toml", "managed-settings.json", "requirements.toml"}

// inSomeonesHome knows a user's settings under sudo too, where the home folder is root's.
var inSomeonesHome = regexp.MustCompile(`^(/root|/(home|Users)/[^/]+)/(\.claude/settings\.json|\.codex/config\.toml)$`)

// scopeOf goes by names more than by folders, so that a managed file counts as one in the
// repository that it is deployed from.
func scopeOf(path string) Scope {
	path, _ = filepath.Abs(path) // with no working directory, the file could not have been read
	name, folder := filepath.Base(path), filepath.Dir(path)
	switch {
	case slices.Contains(managedNames, name) || filepath.Base(folder) == dropInFolder:
		return Managed
	case strings.Contains(name, ".local."):
		return Local
	case slices.Contains(UserFiles(), path) || inSomeonesHome.MatchString(filepath.ToSlash(path)):
		return User
	case strings.HasSuffix(filepath.ToSlash(folder), "/etc/codex"):
		return System
	}
	return Project
}

// onlyFitsManaged spots a managed file that is kept under another name: one that no tool would
// read as ordinary settings, with a key that counts only in managed ones.
func (f *File) onlyFitsManaged() bool {
	if f.Scope != Project || slices.Contains([]string{"settings.json", "config.toml"}, filepath.Base(f.Path)) {
		return false
	}
	return f.hasAny("allowManagedPermissionRulesOnly", "allowManagedHooksOnly", "experimental_network", "allowed_sandbox_modes") ||
		f.Root.Get(claudeLock...) != nil
}

// UserFiles returns where the calling user's agents keep their settings.
func UserFiles() []string {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	return []string{
		filepath.Join(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), filepath.Join(home, ".claude")), "settings.json"),
		filepath.Join(cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex")), "config.toml"),
		filepath.Join(home, ".srt-settings.json"),
		filepath.Join(home, ".node9", "config.json"),
	}
}

// byPrecedence sorts the highest file first. Drop-ins override the file that they extend, and
// those that sort before them.
func byPrecedence(a, b *File) int {
	return cmp.Or(cmp.Compare(b.Scope, a.Scope), cmp.Compare(b.dropInName(), a.dropInName()))
}

func (f *File) dropInName() string {
	if f.folder() != dropInFolder {
		return ""
	}
	return filepath.Base(f.Path)
}

// folder is the name of the folder that holds the file.
func (f *File) folder() string {
	path, _ := filepath.Abs(f.Path)
	return filepath.Base(filepath.Dir(path))
}

// setting is a value and the file that gave it. Both are nil if no file did.
type setting struct {
	*document.Node
	file *File
}

// lookup returns the value at keys in the first file that has one.
func lookup(files []*File, keys ...string) setting {
	for _, f := range files {
		if node := f.Root.Get(keys...); node != nil && !node.Is(document.Null) {
			return setting{node, f}
		}
	}
	return setting{}
}

// firstWhere returns the first value at keys that passes the test, where lookup would stop at a
// higher file's. It is for the settings that no other file can loosen.
func firstWhere(test func(*document.Node) bool, files []*File, keys ...string) setting {
	for _, f := range files {
		if node := f.Root.Get(keys...); test(node) {
			return setting{node, f}
		}
	}
	return setting{}
}

// placeOf returns the place of the first setting that is present, else the top of the first file.
func placeOf(files []*File, settings ...setting) policy.Source {
	for _, s := range settings {
		if s.Node != nil {
			return s.file.at(s.Node)
		}
	}
	return files[0].at(nil)
}

func inScope(files []*File, scopes ...Scope) []*File {
	return slices.DeleteFunc(slices.Clone(files), func(f *File) bool { return !slices.Contains(scopes, f.Scope) })
}
