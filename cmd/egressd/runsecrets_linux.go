package main

import (
	"errors"
	"io"
	"io/fs"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/internal/sandbox"
	"github.com/egressd/egressd/policy"
)

// errNotTheMembers is the error for a secret of the machine's policy that a member may not read.
var errNotTheMembers = errors.New("its file is the machine's, and you may not read it")

// secretsOf takes a run's secrets from its caller's variables and files. Only someone with root's
// rights has a file read as root, and then not one that a project names.
func secretsOf(c caller, owner registry.Owner) inspect.Source {
	return func(secret policy.Secret) (string, error) {
		if !c.isMember && secret.Source.File != owner.Project {
			return inspect.SecretsFrom(c.getenv, foreign.ReadFile)(secret)
		}
		value, err := inspect.SecretsFrom(c.getenv, c.readFile)(secret)
		if errors.Is(err, fs.ErrPermission) && slices.Contains([]string{config.DefaultPath, config.ManagedPath}, secret.Source.File) {
			return "", errNotTheMembers
		}
		return value, err
	}
}

// checkSecrets returns those of a guard's problems with secrets that stop a run. A secret that the
// machine keeps for its services does not: it only shuts its own hosts.
func checkSecrets(w io.Writer, problems error) (fatal error) {
	if joined, isJoined := problems.(interface{ Unwrap() []error }); isJoined {
		for _, problem := range joined.Unwrap() {
			fatal = errors.Join(fatal, checkSecrets(w, problem))
		}
		return fatal
	}
	if errors.Is(problems, errNotTheMembers) {
		tell(w, "%v; requests to its hosts are refused", problems)
		return nil
	}
	return problems
}

// namedAccount returns the account that --user names, or nil if this machine's files have none.
func (f *runFlags) namedAccount() *user.User {
	for _, find := range []func(string) (*user.User, error){user.Lookup, user.LookupId} {
		if account, err := find(strings.TrimSpace(f.user)); f.user != "" && err == nil {
			return account
		}
	}
	return nil
}

// home is that of the user whom the command runs as.
func (f *runFlags) home(c caller) string {
	if account := f.namedAccount(); account != nil {
		return account.HomeDir
	}
	return c.getenv("HOME")
}

// logins learns which accounts the user is signed in to, before the agent can change that.
func (f *runFlags) logins(c caller) (logins provider.Logins, _ error) {
	home := f.home(c)
	err := c.do(func() error {
		logins = provider.FindLogins(home, c.getenv)
		return nil
	})
	return logins, err
}

// shareLogins tells a guard that is there already which accounts the command's user has.
func (f *runFlags) shareLogins(entry registry.Entry, c caller) error {
	_, runsAs, _, err := sandbox.Caller()
	if account := f.namedAccount(); account != nil {
		uid, parseErr := strconv.ParseUint(account.Uid, 10, 32)
		runsAs.Uid, err = uint32(uid), parseErr
	} else if f.user != "" {
		return nil // the user's home is not known, so the guard refuses any login of theirs
	}
	logins, loginsErr := f.logins(c)
	if err := errors.Join(err, loginsErr); err != nil {
		return err
	}
	return guard.SaveLogins(entry, runsAs.Uid, logins)
}
