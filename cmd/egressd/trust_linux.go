package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/trust"
	"github.com/egressd/egressd/policy"
)

func init() { register(newTrustCommand) }

type trustFlags struct {
	accountFlags
	forget bool
	rules  [len(policy.Lists)][]string
}

func newTrustCommand() *cobra.Command {
	var f trustFlags
	cmd := &cobra.Command{
		Use:   "trust [FOLDER]",
		Short: "Approve a project's own list, egressd.toml, or the accounts that you have signed in to",
		Long: "Print what the nearest egressd.toml opens, and keep a copy of it that only root can write.\n\n" +
			"The agent can edit that file, so `egressd run` goes by the copy. Your running agents get the\nnew copy at once.",
		Example: "  egressd trust\n  egressd trust --allow docs.example.com\n  egressd trust --accounts",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	cmd.Flags().BoolVar(&f.forget, "forget", false, "drop the copy, or with --accounts every approval")
	for _, list := range policy.Lists {
		cmd.Flags().StringArrayVar(&f.rules[list], list.String(), nil,
			"add this `rule` to the "+list.String()+" list of both the file and the copy, and trust nothing else (repeatable)")
		cmd.MarkFlagsMutuallyExclusive("forget", list.String())
	}
	f.addAccountFlags(cmd)
	return cmd
}

func (f *trustFlags) run(cmd *cobra.Command, args []string) error {
	changes, err := f.changes()
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return rerunAsMember(cmd)
	}
	user, err := findCaller(cmd)
	if err := errors.Join(err, checkOutsideGuards()); err != nil {
		return err
	}
	if f.accounts {
		return f.trustAccounts(cmd, user)
	}
	dir, err := f.folder(user, args)
	if err != nil {
		return err
	}
	p, err := findProject(user, dir)
	switch {
	case err != nil:
	case f.forget:
		err = p.forget(cmd)
	case len(changes) > 0:
		// Only the managed file can object to an added rule, so no other is read.
		if err = checkManaged(os.DevNull, changes); err == nil {
			err = p.add(cmd, changes)
		}
	default:
		p.path = cmp.Or(p.nearest, p.path)
		err = p.trust(cmd)
	}
	if err != nil {
		return err
	}
	return p.reloadRuns(cmd)
}

func (f *trustFlags) changes() (changes []config.Change, _ error) {
	for _, list := range policy.Lists {
		for _, text := range f.rules[list] {
			rule, err := policy.ParseRule(text)
			if err != nil {
				return nil, err
			}
			changes = append(changes, config.Change{Add: &rule, To: list})
		}
	}
	return changes, nil
}

// folder returns the folder to search from, with no symbolic link in its path.
func (f *trustFlags) folder(user caller, args []string) (string, error) {
	if len(args) == 0 {
		return workingFolder()
	}
	named, err := filepath.Abs(args[0])
	if err != nil {
		return "", err
	}
	if filepath.Base(named) == trust.FileName {
		named = filepath.Dir(named)
	}
	var dir string
	err = user.do(func() (err error) {
		if dir, err = filepath.EvalSymlinks(named); err == nil {
			_, err = os.Stat(dir + "/.")
		}
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist) && f.forget:
		return named, nil // a copy outlives its folder
	case errors.Is(err, unix.ENOTDIR):
		return "", fmt.Errorf("%s is neither a folder nor named %s: give another policy file to `run --policy`", args[0], trust.FileName)
	}
	return dir, err
}
