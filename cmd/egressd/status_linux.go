package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/config/trust"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

func init() {
	register(newStatusCommand)
	control.Version = buildVersion()
}

func newStatusCommand() *cobra.Command {
	var guard guardFlag
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what each guard enforces, and where each setting came from",
		Long: "Show what each guard that you may see enforces, and where each setting came from.\n\n" +
			"The exit status is 0 only if there is a guard, and each has its hooks in place and its daemon ready.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return showStatuses(cmd.OutOrStdout(), &guard, asJSON) },
	}
	guard.add(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a guard, each on a line")
	return cmd
}

func showStatuses(w io.Writer, flag *guardFlag, asJSON bool) error {
	guards, err := flag.all()
	if len(guards) == 0 {
		entry, err := flag.only(guards, err)
		if !errors.Is(err, errNoGuard) {
			return err
		}
		return cmp.Or(printStatus(w, unknownStatus(entry, err), asJSON), error(exitStatus(1)))
	}
	var problems []error
	var verdict error
	for i, guard := range guards {
		status, err := readStatus(guard, asJSON)
		if problems = append(problems, err); err != nil {
			continue
		}
		status.Guard, status.Version = cmp.Or(status.Guard, guard.DisplayName()), cmp.Or(status.Version, control.Version)
		markChangedOriginals(status, guard)
		if i > 0 && !asJSON {
			fmt.Fprintln(w)
		}
		problems = append(problems, printStatus(w, status, asJSON))
		if !status.Enforcing || !status.Ready {
			verdict = exitStatus(1)
		}
	}
	return cmp.Or(errors.Join(problems...), verdict)
}

func unknownStatus(guard registry.Entry, why error) *control.Status {
	return &control.Status{Cgroup: guard.Name, Warnings: []string{why.Error()}}
}

func printStatus(w io.Writer, status *control.Status, asJSON bool) error {
	if !asJSON {
		_, err := fmt.Fprint(w, status.Text())
		return err
	}
	line, err := status.JSON()
	if err == nil {
		_, err = w.Write(append(line, '\n'))
	}
	return err
}

func askStatus(entry registry.Entry, asJSON bool) (*control.Status, error) {
	if asJSON {
		return control.ReadFullStatus(entry)
	}
	reply, err := control.Call(entry, control.Request{Op: control.OpStatus, Brief: true})
	return reply.Status, err
}

func readStatus(entry registry.Entry, asJSON bool) (*control.Status, error) {
	status, err := askStatus(entry, asJSON)
	stopped, isStopped := errors.AsType[*control.StoppedError](err)
	if (isStopped || errors.Is(err, control.ErrNoDaemon)) && os.Geteuid() == 0 {
		if status, err = registry.Inspect(entry.Name); err == nil && isStopped {
			status.Stopped = true
			status.Warnings = append(status.Warnings, stopped.Error())
		}
	}
	if err != nil && isStopped || errors.Is(err, loader.ErrNotPinned) || errors.Is(err, control.ErrNoDaemon) {
		return unknownStatus(entry, err), nil
	}
	return status, err
}

// markChangedOriginals compares the files of which a run holds copies. The agent can change
// those, so they are read here and not by the daemon.
func markChangedOriginals(status *control.Status, guard registry.Entry) {
	owner, isRun := guard.Owner()
	if !isRun {
		return
	}
	read := caller{rights: owner.Rights}.readFile
	if mismatch := trust.Of(owner.UID).Mismatch(owner.Project, read); mismatch != "" && hasTrustedCopy(owner) {
		status.MarkStale(mismatch)
	} else if mismatch != "" {
		status.Warnings = append(status.Warnings, mismatch)
	}
	for path, sum := range owner.ReadOnce {
		if foreign.IsStream(path) {
			continue
		}
		content, err := read(path)
		if now := sha256.Sum256(content); !errors.Is(err, fs.ErrPermission) && !bytes.Equal(now[:], sum) {
			status.MarkStale(path + " has changed since it was read, and the change is not loaded: run the command again to use it")
		}
	}
}
