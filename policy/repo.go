package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Repo is a pattern for repositories on GitHub: "owner/name" in lower case, where a "*" in the
// name stands for any characters.
type Repo string

var (
	repoRemote = regexp.MustCompile(`^((https?|ssh|git)://([^/@]+@)?github\.com(:\d+)?/|([^/@]+@)?github\.com[:/])`)
	repoSyntax = regexp.MustCompile(`^[a-z0-9_-]{1,100}/[a-z0-9_.*-]{1,100}$`)
)

// ParseRepo reads "owner/name", or the address of a git remote on github.com.
func ParseRepo(text string) (Repo, error) {
	name := repoRemote.ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), "")
	name = strings.TrimSuffix(strings.TrimSuffix(name, "/"), ".git")
	if _, certain := SplitPath("/" + name); !certain || !repoSyntax.MatchString(name) || strings.Contains(name, "**") {
		// A remote's address may hold a token.
		return "", fmt.Errorf("%.100q: a repository on GitHub is owner/name, and only the name may hold a *", text[strings.LastIndexByte(text, '@')+1:])
	}
	return Repo(name), nil
}

// MayWrite reports whether a repository, given as "owner/name", is in repos.
func (p *Policy) MayWrite(repository string) bool {
	repository = lowerASCII(repository)
	return repoSyntax.MatchString(repository) && slices.ContainsFunc(p.Repos, func(repo Setting[Repo]) bool {
		return matchesStars(string(repo.Value), repository)
	})
}
