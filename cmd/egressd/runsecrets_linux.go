package main

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/registry"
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
