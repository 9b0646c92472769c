//go:build linux

package trust

import (
	"strings"
	"testing"
)

func TestDescribeShowsEverySettingAsText(t *testing.T) {
	const file = `presets = ["pypi"] # harmless
allow = ["a.example"]
[secrets.TOKEN]
hosts = ["b.example"]
file = "/home/dev/key\u001b[2K"
`
	const want = `presets pypi (pypi.org, files.pythonhosted.org) allow a.example secrets.TOKEN.hosts b.example secrets.TOKEN.file /home/dev/key\x1b[2K`
	for _, content := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n")} {
		if got := strings.Join(strings.Fields(Describe(nil, []byte(content))), " "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
