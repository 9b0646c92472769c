package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/registry"
)

func init() { register(newUpgradeCommand) }

func newUpgradeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "upgrade",
		Short: "Have each running daemon start again from its replaced binary",
		Long: "Have each running daemon start again from its replaced binary, with the same policy.\n\n" +
			"Unlike a restart, this keeps the plain HTTP and proxy connections that a daemon carries.\nThe packages run it for you.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := mayChange()
			if err != nil {
				return err
			}
			for _, guard := range registry.List() {
				if !guard.IsRun() {
					err = errors.Join(err, upgrade(cmd, guard))
				}
			}
			return err
		},
	}
}

func upgrade(cmd *cobra.Command, guard registry.Entry) error {
	const patience = 30 * time.Second
	before, err := control.Call(guard, control.Request{Op: control.OpFile})
	if errors.Is(err, control.ErrNoDaemon) {
		return nil
	}
	if _, err := control.Call(guard, control.Request{Op: control.OpUpgrade}); err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(reconnectPoll) {
		if now, err := control.Call(guard, control.Request{Op: control.OpFile}); err == nil && !now.Started.Equal(before.Started) {
			tell(cmd.ErrOrStderr(), "%s has a new daemon", guard.Name)
			return nil
		}
	}
	return fmt.Errorf("%s stays guarded, but its new daemon did not start, so lookups fail: see the daemon's output", guard.Name)
}

// makeWay starts the daemon's successor. That takes this process's place, unless there are relayed
// connections to keep: this one then stays, as its parent, so whoever started it sees no change.
func makeWay(old *daemon.Daemon, args []string, signals <-chan os.Signal, log zerolog.Logger) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	if !old.Carrying() {
		return fmt.Errorf("start %s: %w", binary, syscall.Exec(binary, append(os.Args[:1:1], args...), os.Environ()))
	}
	log.Info().Msg("starting a new daemon; this process stays for the connections that it carries")
	successor := exec.Command(binary, args...)
	successor.Stdout, successor.Stderr = os.Stdout, os.Stderr
	successor.Env = append(os.Environ(), "NOTIFY_SOCKET=")
	successor.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := successor.Start(); err != nil {
		return err
	}
	go func() {
		old.Linger()
		debug.FreeOSMemory()
	}()
	go func() {
		for received := range signals {
			_ = successor.Process.Signal(received) // it may have ended
		}
	}()
	return successor.Wait()
}
