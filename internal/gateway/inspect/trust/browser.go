package trust

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
)

// browsers take extra roots from no variable, but from a folder of policy files.
var browsers = []struct {
	policies  string
	installed []string // it is there if any of these is
}{
	{"/etc/chromium/policies/managed", []string{"/usr/bin/chromium", "/usr/bin/chromium-browser", "/etc/chromium"}},
	{"/etc/opt/chrome/policies/managed", []string{"/opt/google/chrome"}},
}

// chromePolicy is the part of a policy file that lists roots. Of the files that set it, the last by
// name wins.
type chromePolicy struct{ CACertificates [][]byte }

func browserPolicies(root []byte) map[string][]byte {
	files := map[string][]byte{}
	for _, browser := range browsers {
		if !slices.ContainsFunc(browser.installed, exists) {
			continue
		}
		var settings chromePolicy
		others, _ := filepath.Glob(filepath.Join(browser.policies, "*"))
		for _, other := range others {
			content, _ := os.ReadFile(other)
			_ = json.Unmarshal(content, &settings)
		}
		settings.CACertificates = append(settings.CACertificates, certificatesIn(root)...)
		files[filepath.Join(browser.policies, "zz-egressd.json")], _ = json.Marshal(settings)
	}
	return files
}
