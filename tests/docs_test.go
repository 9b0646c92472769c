package tests

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func TestTheSecurityPageNamesTestsThatExist(t *testing.T) {
	var sources strings.Builder
	must(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			sources.WriteString(readText(t, path))
		}
		return err
	}))
	named := regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(readText(t, "../docs/security.md"), -1)
	if len(named) == 0 {
		t.Fatal("the page names no test")
	}
	for _, name := range named {
		if !strings.Contains(sources.String(), "func "+name[1]+"(") {
			t.Errorf("there is no %s", name[1])
		}
	}
}

func TestThePolicyPageListsTheWholeFloorAndTier(t *testing.T) {
	page := readText(t, "../docs/policy.md")
	members := policy.FloorNames
	for _, prefix := range append(policy.Floor, policy.Private...) {
		members = append(members, policy.Rule{Kind: policy.AddressRule, Prefix: prefix}.String())
	}
	for _, member := range members {
		if !strings.Contains(page, "`"+member+"`") {
			t.Errorf("%s is missing", member)
		}
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	must(t, err)
	link, notInAnchors := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`), regexp.MustCompile("[^\\w\n# -]")
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md") {
		for _, found := range link.FindAllStringSubmatch(readText(t, page), -1) {
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			text, err := os.ReadFile(target)
			anchors := strings.ReplaceAll(strings.ToLower(notInAnchors.ReplaceAllString(string(text), "")), " ", "-")
			if err != nil || found[2] != "" && !strings.Contains(anchors, "#-"+found[2]+"\n") {
				t.Errorf("%s: %s leads nowhere", page, found[0])
			}
		}
	}
}
