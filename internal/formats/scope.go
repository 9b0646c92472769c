package formats

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

var managedNames = []string{"managed.toml", "managed-settings.json", "requirements.toml", "managed_config.toml"}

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
	case slices.Contains(UserFiles(), path):
		return User
	case strings.HasSuffix(filepath.ToSlash(folder), "/etc/codex"):
		return System
	}
	return Project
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
	if filepath.Base(filepath.Dir(f.Path)) != dropInFolder {
		return ""
	}
	return filepath.Base(f.Path)
}
