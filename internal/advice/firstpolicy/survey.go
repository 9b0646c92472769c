// Package firstpolicy drafts a first policy from what is installed on this machine. It asks each
// package manager which hosts it is set to use, so the draft is right for people on mirrors too.
package firstpolicy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/policy"
)

// TimeLimit is how long the tools, which all run at once, have to answer.
const TimeLimit = 15 * time.Second

// Draft returns a policy for user, and a warning for each thing that it had to leave out. The
// warnings are comments in the policy too. Neither repeats what a tool printed, but for hosts.
func Draft(ctx context.Context, user User) (doc config.Document, warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, TimeLimit)
	defer cancel()
	answers := make([]answer, len(tools))
	var asking sync.WaitGroup
	for i, t := range tools {
		asking.Go(func() { answers[i] = t.ask(ctx, user) })
	}
	remotes := askRemotes(ctx, user)
	asking.Wait()

	d := draft{Document: config.Document{Mode: new(policy.ModeLock), Inspect: new(true), Header: []string{
		"A first policy, from the settings of the user " + user.Name + ". Read it before you use it:",
		`"inspect" holds the presets to your own account and to downloads, but any other host`,
		"that takes uploads can be sent anything.",
	}}}
	d.addAgents(user)
	for _, a := range answers {
		d.addAnswer(a)
	}
	d.addProxy(user)
	d.addRemotes(remotes)
	d.narrowRegistries()
	d.Footer = slices.Concat(d.warnings, d.Footer, []string{
		`A mirror at a private address belongs in "exempt", and a host whose client pins its`,
		`certificate in "opaque". To learn what else a project needs, work once under`,
		"`egressd run --mode audit`, and then run `egressd suggest --project`.",
	})
	return d.Document, d.warnings
}

// agents are named alike as a preset, a program and a folder of settings.
var agents = []string{"claude", "codex", "copilot", "gemini"}

// addAgents never starts an agent. Its settings count too: an editor's extension has no program on PATH.
func (d *draft) addAgents(user User) {
	for _, agent := range agents {
		if _, err := user.lookPath(agent); err == nil {
			d.addPreset(agent, agent+" is installed")
		} else if _, err := os.Stat(user.inHome("." + agent)); err == nil {
			d.addPreset(agent, "found "+filepath.Join("~", "."+agent))
		}
	}
	if len(d.Presets) == 0 {
		d.warn("found no agent: add the preset of yours, or its model's host (see `egressd presets`)")
	}
}

func (d *draft) addAnswer(a answer) {
	if a.err != nil && !errors.Is(a.err, errNotInstalled) {
		d.warn(fmt.Sprintf("%v: add its hosts by hand", a.err))
	}
	if a.preset != "" {
		d.addPreset(a.preset, a.program+" is installed")
	}
	for _, s := range a.sources {
		d.addSource(s)
	}
}

func (d *draft) addProxy(user User) {
	for _, variable := range []string{"HTTPS_PROXY", "https_proxy"} {
		if user.getenv(variable) == "" {
			continue
		}
		scheme, authority, _ := splitURL(user.getenv(variable), "http")
		proxy, err := policy.ParseProxy(scheme + "://" + authority)
		if err != nil {
			d.warn(variable + ` is not http://host:port: set "proxy" by hand`)
			return
		}
		d.Proxy, d.Header = &proxy, append(d.Header, "The proxy is the one in "+variable+".")
		return
	}
}
