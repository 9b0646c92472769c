package main

import (
	"errors"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/advice/report"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/internal/sandbox"
)

// runAlone runs a command under a guard of its own, whose daemon is this process.
func (f *runFlags) runAlone(cmd *cobra.Command, args []string) (status int, err error) {
	user, err := findCaller(cmd)
	if err != nil {
		return exitRunFailed, err
	}
	owner, err := f.chooseSources(cmd, user)
	if err != nil {
		return exitRunFailed, err
	}
	// The command owns the terminal, so only failures may interrupt it.
	log, flush := newLogger(cmd.ErrOrStderr(), false)
	defer flush()
	o := guard.Options{Hub: event.NewHub(), Log: log.Level(zerolog.WarnLevel)}
	if o.Loaded, err = f.policy.read(cmd); err != nil {
		return exitRunFailed, err
	}
	o.ReadOnce = len(owner.ReadOnce) == len(o.Loaded.Files) && owner.Project == ""
	o.Sources, o.Secret = f.policy.Sources, secretsOf(user, owner)
	signIns := reviewSignIns(user, f.user)
	defer signIns.end()
	o.Logins = signIns.Approved.Logins()
	file, err := openReport(user, f.reportPath)
	if err != nil {
		return exitRunFailed, err
	}
	registry.SweepRuns()
	if o.Group, err = cgroup.NewRun(); err != nil {
		return exitRunFailed, err
	}
	entry := registry.Entry{Name: o.Group.Name}
	if err := entry.SetOwner(owner); err != nil {
		return exitRunFailed, errors.Join(err, o.Group.Destroy())
	}
	init, err := sandbox.StartInit(o.Group)
	if err != nil {
		return exitRunFailed, errors.Join(err, o.Group.Destroy(), entry.Remove())
	}
	finish := report.Watch(o.Hub)
	o.Name = entry.DisplayName()
	d := daemon.New(nil)
	served, err := d.Add(o)
	if err != nil {
		return exitRunFailed, errors.Join(err, o.Group.Destroy(), entry.Remove())
	}
	tellAll(cmd.ErrOrStderr(), policyWarnings(o.Loaded, served.Guard().Policy()))
	signIns.warn(cmd.ErrOrStderr(), served.Guard().Trust().Services)
	spec, err := f.sandboxSpec(cmd, args, user, served.Guard().Trust())
	spec.Group, spec.Init, spec.Continued = o.Group, init, entry.AwaitResume
	status, err = exitRunFailed, errors.Join(err, checkSecrets(cmd.ErrOrStderr(), served.Guard().SecretsErr()))
	if err == nil {
		status, err = sandbox.Run(spec)
	}
	// The guard goes only once nothing is left that it would set free.
	endErr := o.Group.Destroy()
	signIns.end()
	d.Close()
	o.Hub.Close()
	if endErr == nil {
		endErr = registry.Recycle(entry)
	}
	outcome := finish()
	outcome.Settle(served.Guard().Policy())
	outcome.PrintSummary(cmd.ErrOrStderr(), f.aim(user, owner))
	status, reportErr := f.conclude(status, outcome, file)
	return status, errors.Join(err, endErr, reportErr)
}

// aim points remedies at the project's list if there is one, or if the user can change no other.
func (f *runFlags) aim(user caller, owner registry.Owner) advice.Aim {
	aim := f.policy.aim
	aim.Member = user.isMember
	if hasTrustedCopy(owner) || user.isMember {
		aim.Project = owner.Project
	}
	return aim
}
