package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/container"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/doctor"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/metrics"
	"github.com/egressd/egressd/internal/slice"
)

func init() { register(newAttachCommand) }

type attachFlags struct {
	guard     guardFlag
	policy    policyFlags
	container string
	metrics   string
	logFormat string
	seal      bool
}

func newAttachCommand() *cobra.Command {
	var f attachFlags
	cmd := &cobra.Command{
		Use:   "attach --cgroup CGROUP",
		Short: "Guard a cgroup, and stay in the foreground as its daemon",
		Long: "Guard a cgroup, and stay in the foreground as its daemon, printing denials.\n\n" +
			"A guard that is there already is adopted with no gap. The guard outlives the daemon:\nonly `egressd detach` removes it.",
		Example: "  sudo egressd attach --cgroup agent.slice --preset claude",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.guard.add(cmd)
	f.policy.add(cmd)
	cmd.Flags().StringVar(&f.container, "container", "", "guard this running Docker or Podman `container`")
	cmd.Flags().StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at this `address`, such as 127.0.0.1:9753")
	cmd.Flags().StringVar(&f.logFormat, "log-format", "plain", "the `format` of messages and events: plain or json")
	cmd.Flags().BoolVar(&f.seal, "seal", false, "pin a guard that refuses everything, unless one is there, and exit")
	cmd.MarkFlagsOneRequired("cgroup", "container")
	cmd.MarkFlagsMutuallyExclusive("cgroup", "container")
	return cmd
}

func (f *attachFlags) run(cmd *cobra.Command) error {
	if err := needRoot(cmd); err != nil {
		return err
	}
	if f.seal {
		return f.runSeal(cmd)
	}
	log, format := plainLogger(cmd.ErrOrStderr()), event.Plain
	switch f.logFormat {
	case "plain":
	case "json":
		log, format = zerolog.New(cmd.ErrOrStderr()).With().Timestamp().Logger(), event.Log
	default:
		return fmt.Errorf("unknown log format %q: use plain or json", f.logFormat)
	}
	f.policy.RootOnly = true
	loaded, err := f.policy.read(cmd)
	if err != nil {
		return err
	}
	var scrapes net.Listener
	if f.metrics != "" {
		if scrapes, err = net.Listen("tcp", f.metrics); err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer scrapes.Close()
	}
	group, err := f.group(cmd.Context())
	if err != nil {
		return err
	}
	options := daemon.Options{Group: group, Sources: f.policy.Sources, Loaded: loaded, Log: log, Hub: event.NewHub()}
	return serveGuard(options, event.NewPrinter(cmd.OutOrStdout(), format), scrapes)
}

func (f *attachFlags) group(ctx context.Context) (cgroup.Group, error) {
	if f.guard.given {
		return cgroup.Ensure(f.guard.spec)
	}
	found, err := container.Find(ctx, f.container)
	return found.Group, err
}

func (f *attachFlags) runSeal(cmd *cobra.Command) error {
	if f.policy.given(cmd) {
		return errors.New("--seal refuses everything, so it takes no policy")
	}
	group, err := f.group(cmd.Context())
	if err != nil {
		return err
	}
	sealed, err := daemon.Seal(group)
	if sealed {
		tell(cmd.ErrOrStderr(), "%s is sealed: it reaches nothing until `egressd attach --cgroup %[1]s` runs", group.Name)
	} else if err == nil {
		tell(cmd.ErrOrStderr(), "%s has a guard already", group.Name)
	}
	return err
}

func serveGuard(o daemon.Options, printer *event.Printer, scrapes net.Listener) error {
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
		return makeWay(d, signals, o.Log)
	}
	if detached {
		o.Log.Info().Msgf("%s is being detached", o.Group.Name)
	} else {
		o.Log.Info().Msgf("the guard on %s stays, and its lookups now fail. Restart the daemon with `sudo egressd attach --cgroup %[1]s`, "+
			"or remove the guard with `sudo egressd detach --cgroup %[1]s`.", o.Group.Name)
	}
	return nil
}

func printEvents(events *event.Subscription, printer *event.Printer) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer events.Close()
		for {
			e, err := events.Next(context.Background())
			if err != nil {
				return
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
		o.Log.Warn().Msgf("cut %s that had been open, and that the policy does not cover", event.Plural(uint64(d.Cut), "connection"))
	}
	adopted := ""
	if d.Adopted {
		adopted = ", adopting the guard that was there"
	}
	o.Log.Info().Msgf("guarding %s in %s mode with %s and %s%s", o.Group.Name, p.Mode.Value,
		event.Plural(uint64(p.RuleCount()), "rule"), event.Plural(uint64(len(p.Presets)), "preset"), adopted)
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
