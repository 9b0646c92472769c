package main

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice/suggest"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

func init() { register(newSuggestCommand) }

type suggestFlags struct {
	past    pastFlags
	policy  policyFlags
	project bool
}

func newSuggestCommand() *cobra.Command {
	var f suggestFlags
	cmd := &cobra.Command{
		Use:   "suggest",
		Short: "Print a policy that covers what was refused or audited",
		Long: "Print your policy file in lock mode, with its comments, and with the fewest exact rules that cover\n" +
			"what was refused or audited. Read it before you use it, as it holds whatever the agent tried.\n\n" +
			"It goes by every guard that you may see, ended ones too. It builds on the policy that the flags\n" +
			"give, else on that of a guarded cgroup, else on that of the latest run.",
		Example: "  egressd suggest --since 1h > policy.toml\n  egressd suggest --project --since 1h > egressd.toml",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.past.add(cmd)
	f.policy.add(cmd)
	cmd.Flags().BoolVar(&f.project, "project", false, "print this project's egressd.toml, from its trusted copy and your runs in it")
	return cmd
}

func (f *suggestFlags) run(cmd *cobra.Command) error {
	window, err := f.past.window(cmd)
	if err != nil {
		return err
	}
	folders, err := f.past.folders()
	if err != nil {
		return err
	}
	var base suggest.Base
	switch {
	case f.project && f.policy.given(cmd):
		return errors.New("--project builds on the project's trusted list, so it takes no policy flags")
	case f.project:
		base, folders, err = f.projectBase(cmd, folders)
	case f.policy.given(cmd):
		base, err = baseOf(cmd, &f.policy)
	case len(folders) == 0:
		return errors.New("there is no history to learn from: do the work once under `egressd run --mode audit`")
	default:
		base, err = guardsBase(cmd, folders)
	}
	if err != nil {
		return err
	}
	var builder suggest.Builder
	for _, folder := range folders {
		if err := builder.Read(folder, window); err != nil {
			return err
		}
	}
	return builder.Print(cmd.OutOrStdout(), base)
}

// projectBase goes by the trusted copy, so what the agent wrote in the file is left out, and the
// output can be redirected over it.
func (f *suggestFlags) projectBase(cmd *cobra.Command, folders []history.Folder) (suggest.Base, []history.Folder, error) {
	p, err := projectHere(cmd)
	if err != nil {
		return suggest.Base{}, nil, err
	}
	text, err := p.source().Read()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return suggest.Base{}, nil, err
	}
	loaded, err := config.Load(config.Sources{Copies: []config.Copy{p.source()}})
	if !f.past.guard.given {
		folders = slices.DeleteFunc(folders, func(h history.Folder) bool { return h.UID != p.user.uid() || h.Project != p.path })
	}
	return suggest.Base{Name: p.path, Text: text, Layers: loaded.Layers}, folders, err
}

// errEmptied is for a policy file that the shell has emptied to take the output.
var errEmptied = errors.New("the output is the policy file that it builds on, which the shell has emptied: restore it, and write to another file")

func baseOf(cmd *cobra.Command, flags *policyFlags) (suggest.Base, error) {
	loaded, err := flags.read(cmd)
	if err != nil {
		return suggest.Base{}, err
	}
	if loaded.Foreign || loaded.Absent {
		return suggest.Rewritten(loaded.Layers)
	}
	file, err := os.Stat(loaded.File)
	if err != nil {
		return suggest.Base{}, err
	}
	if output, err := os.Stdout.Stat(); err == nil && os.SameFile(file, output) {
		return suggest.Base{}, errEmptied
	}
	if !file.Mode().IsRegular() { // a pipe cannot be read twice
		return suggest.Rewritten(loaded.Layers)
	}
	text, err := os.ReadFile(loaded.File)
	return suggest.Base{Name: loaded.File, Text: text, Layers: loaded.Layers}, err
}

// guardsBase builds on the policy of one of the guards. Where its file is gone, empty or closed to
// the caller, a running daemon still has the rules, though not the comments.
func guardsBase(cmd *cobra.Command, folders []history.Folder) (suggest.Base, error) {
	running := registry.List()
	chosen := slices.MaxFunc(folders, func(a, b history.Folder) int {
		return cmp.Or(rankOf(a, running)-rankOf(b, running), a.Started.Compare(b.Started))
	})
	if chosen.IsRun() && chosen.UID != callerUID() && !cmd.Flags().Changed("cgroup") {
		chosen.Flags = nil // another user must not choose what root's policy starts from
	}
	var flags policyFlags
	parser := &cobra.Command{}
	flags.add(parser)
	base, err := suggest.Base{}, parser.ParseFlags(chosen.Flags)
	if err == nil {
		base, err = baseOf(cmd, &flags)
	}
	if err == nil && len(bytes.TrimSpace(base.Text)) > 0 && !chosen.Started.IsZero() {
		if len(folders) > 1 {
			tell(cmd.ErrOrStderr(), "this covers %d guards, and builds on %s", len(folders), cmp.Or(flags.aim.File, config.DefaultPath))
		}
		warnIfTampered(cmd, flags.aim.File, chosen.Started)
		return base, nil
	}
	reply, callErr := control.Call(registry.Entry{Name: chosen.Cgroup}, control.Request{Op: control.OpSuggest, Since: time.Now()})
	if callErr != nil {
		return base, err
	}
	text := []byte(strings.Join(reply.Lines, ""))
	layer, _, err := config.Parse("policy.toml", text, false)
	return suggest.Base{Name: "policy.toml", Text: text, Layers: []policy.Layer{layer}}, err
}

// rankOf puts first a guarded cgroup that is running, and last another user's run.
func rankOf(folder history.Folder, running []registry.Entry) int {
	switch {
	case !folder.IsRun() && slices.Contains(running, registry.Entry{Name: folder.Cgroup}):
		return 2
	case !folder.IsRun() || folder.UID == callerUID():
		return 1
	}
	return 0
}

// warnIfTampered tells of a file that the agent may have edited, whose additions would carry no mark.
// It goes by the inode's time of change, which no user can set.
func warnIfTampered(cmd *cobra.Command, path string, started time.Time) {
	var file syscall.Stat_t
	if syscall.Stat(path, &file) == nil && time.Unix(file.Ctim.Unix()).After(started) && config.CheckRootOnly(path) != nil {
		tell(cmd.ErrOrStderr(), "%s has changed since the guard read it, and the agent could have done that: read all of the result", path)
	}
}
