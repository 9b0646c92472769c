package lint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/foreign"
)

var (
	// settingsPath matches the paths that belong to one tool.
	settingsPath = regexp.MustCompile(`/(\.claude/settings(\.local)?\.json|managed-settings(\.d/[^/]+)?\.json|\.codex/config\.toml|` +
		`\.?srt-settings\.json|node9\.config\.json|\.node9/config\.json|\.?egressd(/[^/]+)?\.toml|allowed[-_](domains|hosts)\.txt)$`)
	// likelyPath matches names that other programs use too. Such a file is ours if it has one of
	// the likelyWords, or opens with a key of a policy.
	likelyPath    = regexp.MustCompile(`/((policy|managed|requirements)\.toml|\.github/workflows/[^/]+\.ya?ml|action\.ya?ml)$`)
	likelyWords   = []string{"/harden-runner@", "/bullfrog@", "allowed-endpoints", "experimental_network", "allowed_sandbox_modes"}
	policyOpening = regexp.MustCompile(`\A(\s|#.*\n)*((` + strings.Join(foreign.NativeKeys(), "|") + `)\s*=|\[secrets\.)`)

	hiddenFolders  = []string{".claude", ".codex", ".node9", ".egressd", ".github", ".devcontainer"}
	foreignFolders = []string{"node_modules", "vendor", "target", "venv", "__pycache__", "worktrees"}
)

// InFolder opens the settings in a folder and below it, leaving out dependencies and build output.
func InFolder(root string) ([]*foreign.File, error) {
	absolute, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	w := walker{root: root}
	err = w.walk(root, strings.TrimSuffix(filepath.ToSlash(absolute), "/"))
	return w.files, err
}

type walker struct {
	root  string
	files []*foreign.File
}

// walk goes through folder, whose absolute path with slashes is slashed.
func (w *walker) walk(folder, slashed string) error {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrPermission) && folder != w.root && !slices.Contains(hiddenFolders, filepath.Base(folder)) {
		return nil // a database's volume, say: nothing that is committed
	}
	for _, entry := range entries {
		name := entry.Name()
		switch isKnown := slices.Contains(hiddenFolders, name); {
		case err != nil:
			return err
		case entry.IsDir() && (isKnown || name[0] != '.' && !slices.Contains(foreignFolders, name)):
			err = w.walk(filepath.Join(folder, name), slashed+"/"+name)
		case isKnown && entry.Type()&fs.ModeSymlink != 0:
			// Only its own files are read, so a link that leads upwards makes no loop.
			for _, file := range []string{"settings.json", "settings.local.json", "config.toml", "config.json"} {
				err = errors.Join(err, w.consider(filepath.Join(folder, name, file), slashed+"/"+name+"/"+file))
			}
		case slices.Contains([]string{".json", ".toml", ".yml", ".yaml", ".txt"}, filepath.Ext(name)):
			err = w.consider(filepath.Join(folder, name), slashed+"/"+name)
		}
	}
	return err
}

func (w *walker) consider(path, slashed string) error {
	isCertain := settingsPath.MatchString(slashed)
	if !isCertain && !likelyPath.MatchString(slashed) || !isRegular(path) {
		return nil
	}
	data, err := foreign.ReadFile(path)
	if err != nil {
		return err
	}
	text, err := foreign.Decode(data)
	if err != nil {
		return err
	}
	folded := strings.ToLower(text) // GitHub ignores the case of an action's name and inputs
	hasWord := func(word string) bool { return strings.Contains(folded, word) }
	if isCertain || policyOpening.MatchString(text) || slices.ContainsFunc(likelyWords, hasWord) {
		// A file that parses, and is in no format, only mentions the word.
		if file := foreign.Parse(path, data, nil); isCertain || file.Format != nil || file.Root == nil {
			w.files = append(w.files, file)
		}
	}
	return nil
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// ProjectFile returns the nearest egressd.toml from the working folder upwards, or "".
func ProjectFile() string {
	dir, err := os.Getwd()
	for relative := "."; err == nil; relative, dir = filepath.Join(relative, ".."), filepath.Dir(dir) {
		if path := filepath.Join(relative, "egressd.toml"); isRegular(path) {
			return path
		} else if dir == filepath.Dir(dir) {
			break
		}
	}
	return ""
}

// MachineFiles returns the paths that exist among the calling user's settings, the
// administrator's, and more.
func MachineFiles(more ...string) []string {
	claude := map[string]string{
		"darwin":  "/Library/Application Support/ClaudeCode",
		"windows": filepath.Join(os.Getenv("ProgramFiles"), "ClaudeCode"),
	}[runtime.GOOS]
	if claude == "" {
		claude = "/etc/claude-code"
	}
	dropIns, _ := filepath.Glob(filepath.Join(claude, "managed-settings.d", "*.json")) // the pattern is valid
	paths := slices.Concat(foreign.UserFiles(), dropIns, more, []string{
		filepath.Join(claude, "managed-settings.json"), "/etc/codex/config.toml", "/etc/codex/requirements.toml",
	})
	return slices.DeleteFunc(paths, func(path string) bool { return !isRegular(path) })
}
