package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/doctor"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/metrics"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/host/slice"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
)

// endPatience is how long an ending daemon waits for a chore that the agent has made slow.
const endPatience = 3 * time.Second

// serve is the life of a daemon, from its start to its last words. started is false if it never served.
func (f *attachFlags) serve(o guard.Options, printer *advice.Printer, scrapes net.Listener) (started bool, _ error) {
	finishPrinting := printEvents(o.Hub, printer)
	defer finishPrinting()
	d := daemon.New(func(s *daemon.Served) (control.Reply, error) {
		return f.succession.Upgrade(s, f.arguments(s.Guard().Options().Sources))
	})
	served, err := d.Add(o)
	if err != nil {
		return false, err
	}
	o.Loaded = config.Loaded{} // it may be large, and a reload replaces it
	f.succession.Report(nil)
	if err := provider.EndIdleTimes(approvalsFolder); err != nil {
		o.Log.Warn().Msgf("once this guard is gone, a run may approve a sign-in that its agents wrote: %v", err)
	}
	if err := slice.Protect(o.Group); err != nil {
		o.Log.Warn().Msgf("if the slice is stopped and started, it will be unguarded for a moment: %v", err)
	}
	if f.metrics != "" {
		go serveMetrics(scrapes, f.metrics, served, o.Log)
	}
	announce(served.Guard())
	ending := awaitEnd(served, f.signals, o.Log)
	sources := served.Guard().Options().Sources
	switch ending {
	case daemon.HandedOver:
		finishPrinting()
		return true, f.succession.StandBy(served.Guard().Entry(), served.Lingering, f.signals, f.arguments(sources))
	case daemon.Failed:
		return true, errors.New("the upgrade failed; the guard on " + o.Group.Name + " stays")
	case daemon.Detached:
		o.Log.Info().Msgf("%s is being detached", o.Group.Name)
	case daemon.Closed:
		o.Log.Info().Msgf("the guard on %s stays, and its lookups now fail. Restart the daemon with `%s`, or remove the guard with `%s`.",
			o.Group.Name, o.Restart(sources), printable.Command("sudo", "egressd", "detach", "--cgroup", o.Group.Name))
	}
	f.succession.EndMain()
	return true, nil
}

// serveMetrics serves until the guard leaves this process. With no listener, it waits for the
// daemon before to give the address up.
func serveMetrics(listener net.Listener, address string, served *daemon.Served, log zerolog.Logger) {
	var err error
	for deadline := time.Now().Add(endPatience); listener == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		listener, err = net.Listen("tcp", address)
	}
	if err == nil {
		go closeAfter(served.Done(), listener)
		err = metrics.Serve(listener, func() metrics.State { return served.Guard().Metrics() })
	}
	if err != nil {
		log.Warn().Msgf("metrics: %v", err)
	}
}

func closeAfter(done <-chan struct{}, closer io.Closer) {
	<-done
	closer.Close()
}

// printEvents prints until finish is called, which closes the hub. What the reader of the output
// is too slow for is counted, and holds nothing up.
func printEvents(hub *event.Hub, printer *advice.Printer) (finish func()) {
	events, done := hub.Subscribe(false), make(chan struct{})
	go func() {
		defer close(done)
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
	return func() {
		hub.Close()
		awaitOutput(done)
	}
}

func announce(g *guard.Guard) {
	o, p := g.Options(), g.Policy()
	for _, warning := range append(policyWarnings(o.Loaded, p), doctor.Gaps(o.Group)...) {
		o.Log.Warn().Msg(warning)
	}
	if g.Cut > 0 {
		o.Log.Warn().Msgf("cut %s that had been open, and that the policy does not cover", printable.Plural(uint64(g.Cut), "connection"))
	}
	adopted := ""
	if g.Adopted {
		adopted = ", adopting the guard that was there"
	}
	o.Log.Info().Msgf("guarding %s in %s mode with %s and %s%s", o.Group.Name, p.Mode.Value,
		printable.Plural(uint64(p.RuleCount()), "rule"), printable.Plural(uint64(len(p.Presets)), "preset"), adopted)
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // there may be no systemd to tell
}

// awaitEnd reloads on SIGHUP, and closes the guard on any other signal.
func awaitEnd(served *daemon.Served, signals <-chan os.Signal, log zerolog.Logger) daemon.Ending {
	for {
		select {
		case <-served.Done():
			return served.Ending()
		case received := <-signals:
			if received == syscall.SIGHUP {
				reloadAndLog(served.Guard(), log)
				continue
			}
			go served.Close()
			select {
			case <-served.Done():
			case <-time.After(endPatience):
			}
			return daemon.Closed
		}
	}
}

func reloadAndLog(g *guard.Guard, log zerolog.Logger) {
	reply, err := g.Reload(control.Request{By: "SIGHUP"})
	for _, warning := range reply.Warnings {
		log.Warn().Msg(warning)
	}
	if err != nil {
		log.Error().Msg(err.Error())
	} else if len(reply.Lines) == 0 {
		log.Info().Msg("reloaded: no change")
	}
}
