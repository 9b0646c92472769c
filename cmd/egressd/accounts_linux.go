package main

import (
	"errors"
	"fmt"
	"io"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/gateway/inspect/trust"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/internal/sandbox"
	"github.com/egressd/egressd/policy"
)

// approvalsFolder has a file for each user, of the accounts to which the narrow presets hold their agents.
const approvalsFolder = "/var/lib/egressd/accounts"

// userHome is the folder with a command's settings, and whose it is.
type userHome struct {
	path string
	uid  int
	// name is set if --user chose the account.
	name string
}

// homeOf returns the home of the account that --user names, or the caller's if this machine's files have none.
func homeOf(c caller, userFlag string) userHome {
	own := userHome{path: c.getenv("HOME"), uid: c.uid()}
	if userFlag == "" {
		return own
	}
	for _, find := range []func(string) (*user.User, error){user.Lookup, user.LookupId} {
		if account, err := find(strings.TrimSpace(userFlag)); err == nil {
			uid, _ := strconv.Atoi(account.Uid) // the library has parsed it
			return userHome{account.HomeDir, uid, account.Username}
		}
	}
	return own
}

func (h userHome) signIns(c caller) (_ provider.SignIns, checked []string) {
	return provider.FindSignIns(h.path, c.getenv, c.open)
}

func (h userHome) approvals() provider.Approvals {
	return provider.Approvals{Path: fmt.Sprintf("%s/%d.json", approvalsFolder, h.uid)}
}

// signInReview is how the user of a run is signed in, before the agent can change that.
type signInReview struct {
	provider.Review
	home userHome
	err  error
	// end must be called when the agent has ended, and may be called again.
	end func()
}

// reviewSignIns is for every run, whatever its policy, since any agent can write the files that a later run reads.
func reviewSignIns(c caller, userFlag string) signInReview {
	r := signInReview{home: homeOf(c, userFlag)}
	onlyRuns := func() bool {
		return !slices.ContainsFunc(registry.All(), func(e registry.Entry) bool { return !e.IsRun() })
	}
	r.Review, r.end, r.err = r.home.approvals().Begin(func() (provider.SignIns, []string) { return r.home.signIns(c) }, onlyRuns)
	return r
}

// warn names the sign-ins that the guard will refuse at these services.
func (r signInReview) warn(w io.Writer, services []policy.Service) {
	var names []string
	for _, signIn := range r.Waiting {
		if slices.Contains(services, signIn.Service) {
			names = append(names, printable.String(signIn.String()))
		}
	}
	remedy := "egressd trust --accounts"
	if r.home.name != "" {
		remedy = printable.Command("sudo", "egressd", "trust", "--accounts", "--user", r.home.name)
	}
	switch list := strings.Join(slices.Compact(names), ", "); {
	case list == "":
	case r.err != nil:
		tell(w, "not approved, and so refused: %s: %v", list, r.err)
	default:
		tell(w, "not approved, and so refused: %s. An agent can write there. If this sign-in is your own, run `%s` and start again", list, remedy)
	}
}

// shareLogins tells a guard that is there already which accounts the command's user has.
func (f *runFlags) shareLogins(w io.Writer, entry registry.Entry, r signInReview, t trust.Guard) error {
	// Where the user's home is not known, the guard refuses any login of theirs.
	if t.Root == nil || f.user != "" && r.home.name == "" {
		return nil
	}
	r.warn(w, t.Services)
	_, runsAs, _, err := sandbox.Caller()
	if err != nil {
		return err
	}
	if r.home.name != "" {
		runsAs.Uid = uint32(r.home.uid) //nolint:gosec // an id is not negative
	}
	return guard.SaveLogins(entry, runsAs.Uid, r.Approved.Logins())
}

// accountFlags are those of `trust --accounts`.
type accountFlags struct {
	accounts bool
	user     string
}

func (f *accountFlags) addAccountFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.accounts, "accounts", false, "approve the accounts and keys that your agents and gh are signed in with now")
	cmd.Flags().StringVar(&f.user, "user", "", "with --accounts, those of this `user`; needs root")
	for _, list := range policy.Lists {
		cmd.MarkFlagsMutuallyExclusive("accounts", list.String())
	}
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case f.accounts && len(args) > 0:
			return errors.New("--accounts takes no folder: set the variable that the agent goes by, such as CLAUDE_CONFIG_DIR")
		case !f.accounts && cmd.Flags().Changed("user"):
			return errors.New("--user goes with --accounts")
		}
		return nil
	}
}

// trustAccounts reads the files once, so that what it prints is what it approves.
func (f *trustFlags) trustAccounts(cmd *cobra.Command, c caller) error {
	home, out := homeOf(c, f.user), cmd.OutOrStdout()
	switch named := cmd.Flags().Changed("user"); {
	case named && c.isMember:
		return errors.New("--user needs root: run egressd with sudo")
	case named && home.name == "":
		return fmt.Errorf("this machine's files have no user %q", f.user)
	case f.forget:
		err := home.approvals().Forget()
		if err == nil {
			fmt.Fprintln(out, "no account is approved for the runs that start from now on")
		}
		return err
	}
	found, _ := home.signIns(c)
	before, err := home.approvals().Approve(found)
	if err != nil {
		return err
	}
	// A sign-in's two tokens read the same.
	var lines []string
	for _, signIn := range before.Approved {
		lines = append(lines, "approved before: "+printable.String(signIn.String()))
	}
	for _, signIn := range before.Waiting {
		lines = append(lines, "approved now:    "+printable.String(signIn.String()))
	}
	if len(lines) == 0 {
		lines = append(lines, "found no sign-in to approve: sign in outside the guard first")
	}
	fmt.Fprintln(out, strings.Join(slices.Compact(lines), "\n"))
	if len(before.Waiting) > 0 {
		tell(cmd.ErrOrStderr(), "if one of these is not yours, remove it from its file and run `egressd trust --accounts --forget`")
	}
	return nil
}
