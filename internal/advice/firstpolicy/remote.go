package firstpolicy

import (
	"context"
	"os"
	"strings"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/policy"
)

// remote is where a checkout pushes on GitHub.
type remote struct {
	name string
	repo policy.Repo
}

// askRemotes returns the GitHub remotes of the checkout that holds the working folder, if one does.
func askRemotes(ctx context.Context, user User) []remote {
	git, err := user.lookPath("git")
	folder, folderErr := os.Getwd()
	if err != nil || folderErr != nil {
		return nil
	}
	// Listing remotes runs nothing that a checkout's settings name, so its owner does not matter.
	output, _ := user.execute(ctx, git, "-c", "safe.directory=*", "-C", folder, "remote", "--verbose")
	return readRemotes(output)
}

// readRemotes reads lines of "NAME URL (push)". The agent can edit a remote, so a pattern is never taken from one.
func readRemotes(output string) (remotes []remote) {
	for line := range strings.Lines(output) {
		words := strings.Fields(line)
		if len(words) != 3 || words[2] != "(push)" || !strings.Contains(words[1], ":") || strings.Contains(words[1], "*") {
			continue
		}
		if repo, err := policy.ParseRepo(words[1]); err == nil {
			remotes = append(remotes, remote{words[0], repo})
		}
	}
	return remotes
}

// addRemotes opens origin, or the only remote. Any other may be a stranger's, so it is only named.
func (d *draft) addRemotes(remotes []remote) {
	for _, r := range remotes {
		if r.name == "origin" || len(remotes) == 1 {
			d.Repos = append(d.Repos, config.Entry[policy.Repo]{Value: r.repo, Comment: "this checkout's remote " + r.name})
		} else {
			d.Footer = append(d.Footer, "To let the agent write to the remote "+r.name+`, add "`+string(r.repo)+`" to "repos".`)
		}
	}
	if len(d.Repos) > 0 {
		d.addPreset("github", "this checkout is on GitHub")
	} else {
		d.Footer = append(d.Footer, `For git and gh, add the preset "github", and repos = ["owner/name"] for where they may write.`)
	}
}
