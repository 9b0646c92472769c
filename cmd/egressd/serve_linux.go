package main

import (
	"context"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/doctor"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/metrics"
	"github.com/egressd/egressd/internal/host/slice"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
)

// serve is the life of a daemon, from its start to its last words.
func (f *attachFlags) serve(o daemon.Options, printer *advice.Printer, scrapes net.Listener) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // lookups must not end with the reader of the output
	printed := printEvents(o.Hub.Subscribe(false), printer)
	d, err := daemon.Start(o)
	if err != nil {
		return err
	}
	if err := slice.Protect(o.Group); err != nil {
		o.Log.Warn().Msgf("if the slice is stopped and started, it will be unguarded for a moment: %v", err)
	}
	if scrapes != nil {
		go func() {
			if err := metrics.Serve(scrapes, d.Metrics); err != nil {
				o.Log.Warn().Msgf("metrics: %v", err)
			}
		}()
	}
	announce(d, o)
	detached := awaitEnd(d, signals, o.Log)
	d.Close()
	select {
	case <-printed:
	case <-time.After(time.Second): // nobody reads the output
	}
	if d.Upgrading() {
		if scrapes != nil {
			scrapes.Close()
		}
		return makeWay(d, f.arguments(d.Sources()), signals, o.Log)
	}
	if detached {
		o.Log.Info().Msgf("%s is being detached", o.Group.Name)
	} else {
		o.Log.Info().Msgf("the guard on %s stays, and its lookups now fail. Restart the daemon with `%s`, or remove the guard with `%s`.",
			o.Group.Name, o.Restart(d.Sources()), printable.Command("sudo", "egressd", "detach", "--cgroup", o.Group.Name))
	}
	return nil
}

func printEvents(events *event.Subscription, printer *advice.Printer) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer events.Close()
		for counted := (time.Time{}); ; {
			e, err := events.Next(context.Background())
			if err != nil {
				return
			}
			if time.Since(counted) > time.Second {
				printer.NameGuard, counted = len(registry.List()) > 1, time.Now()
			}
			_ = printer.Print(e) // a full disk may have room again for the next
		}
	}()
	return done
}

func announce(d *daemon.Daemon, o daemon.Options) {
	p := d.Policy()
	for _, warning := range append(policyWarnings(o.Loaded, p), doctor.Gaps(o.Group, d.Exits())...) {
		o.Log.Warn().Msg(warning)
	}
	if d.Cut > 0 {
		o.Log.Warn().Msgf("cut %s that had been open, and that the policy does not cover", printable.Plural(uint64(d.Cut), "connection"))
	}
	adopted := ""
	if d.Adopted {
		adopted = ", adopting the guard that was there"
	}
	o.Log.Info().Msgf("guarding %s in %s mode with %s and %s%s", o.Group.Name, p.Mode.Value,
		printable.Plural(uint64(p.RuleCount()), "rule"), printable.Plural(uint64(len(p.Presets)), "preset"), adopted)
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // there may be no systemd to tell
	debug.FreeOSMemory()
}

// awaitEnd reloads on SIGHUP, and reports whether it was a command, not a signal, that ended the wait.
func awaitEnd(d *daemon.Daemon, signals <-chan os.Signal, log zerolog.Logger) (detached bool) {
	for {
		select {
		case <-d.Stopping():
			return true
		case received := <-signals:
			if received != syscall.SIGHUP {
				return false
			}
			reply, err := d.Reload(control.Request{})
			for _, warning := range reply.Warnings {
				log.Warn().Msg(warning)
			}
			if err != nil {
				log.Error().Msg(err.Error())
			} else if len(reply.Lines) == 0 {
				log.Info().Msg("reloaded: no change")
			}
		}
	}
}
