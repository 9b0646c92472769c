package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

func init() { register(newAttachCommand) }

type attachFlags struct {
	guard     guardFlag
	policy    policyFlags
	container string
	metrics   string
	logFormat string
	seal      bool

	succession *daemon.Succession
	signals    chan os.Signal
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
	cmd.Flags().StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at this `address`, such as 127.0.0.1:9464")
	cmd.Flags().StringVar(&f.logFormat, "log-format", "plain", "the `format` of messages and events: plain or json")
	cmd.Flags().BoolVar(&f.seal, "seal", false, "pin a guard that refuses everything, unless one is there, and exit")
	return cmd
}

func (f *attachFlags) run(cmd *cobra.Command) error {
	if f.guard.given == (f.container != "") {
		return usageError(cmd, errors.New("name one thing to guard, with --cgroup agent.slice or --container NAME"))
	}
	if err := needRoot(cmd); err != nil {
		return err
	}
	if f.seal {
		return f.runSeal(cmd)
	}
	if f.logFormat != "plain" && f.logFormat != "json" {
		return fmt.Errorf("unknown log format %q: use plain or json", f.logFormat)
	}
	log, flush := newLogger(cmd.ErrOrStderr(), f.logFormat == "json")
	defer flush()
	f.signals = make(chan os.Signal, 4)
	signal.Notify(f.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // lookups must not end with the reader of the output
	f.succession = daemon.JoinSuccession()
	started, err := f.start(cmd, log)
	if f.succession.Report(err); started || !f.succession.TakesOver || !f.succession.IsMain() {
		return err
	}
	// If the main process ended here, so would the one that serves the guard.
	log.Warn().Msgf("%s stays with its other process for now: %v", f.succession.Guard, err)
	failed := time.Now()
	return f.succession.StandBy(f.succession.Guard, func() bool { return time.Since(failed) < retakeAfter }, f.signals, os.Args[1:])
}

// retakeAfter is how long the main process waits before it tries again to take its guard back.
const retakeAfter = 10 * time.Second

func (f *attachFlags) start(cmd *cobra.Command, log zerolog.Logger) (started bool, err error) {
	f.policy.RootOnly = true
	o := guard.Options{Log: log, Hub: event.NewHub(), Restart: f.restartCommand, TakeOver: f.succession.TakesOver}
	if o.Loaded, err = f.policy.read(cmd); err != nil {
		return false, err
	}
	var scrapes net.Listener
	if f.metrics != "" && !f.succession.TakesOver && !f.succession.IsTrial {
		if scrapes, err = net.Listen("tcp", f.metrics); err != nil {
			return false, fmt.Errorf("--metrics takes a free address, such as 127.0.0.1:9464: %w", err)
		}
		defer scrapes.Close()
	}
	if o.Group, err = f.group(cmd); err != nil {
		return false, err
	}
	if o.Sources = f.policy.Sources; f.succession.IsTrial {
		_, err := guard.New(o, nil)
		return false, errors.Join(err, loader.Verify(o.Group.Name))
	}
	format := advice.Plain
	if f.logFormat == "json" {
		format = advice.Log
	}
	printer := advice.NewPrinter(cmd.OutOrStdout(), format)
	registry.SweepRuns()
	return f.serve(o, printer, scrapes)
}

func (f *attachFlags) group(cmd *cobra.Command) (cgroup.Group, error) {
	if !f.guard.given {
		found, err := container.Find(cmd.Context(), f.container)
		return found.Group, err
	}
	group, err := cgroup.Resolve(f.guard.spec)
	if err != nil || group.ID != 0 {
		return group, err
	}
	if err := loader.CheckName(group.Name); err != nil {
		return group, err
	}
	if group, err = cgroup.Ensure(f.guard.spec); err == nil && f.logFormat != "json" {
		tell(cmd.ErrOrStderr(), "made the cgroup %s, which did not exist", group.Path)
	}
	return group, err
}

// arguments returns those that start this daemon again, with its policy from sources.
func (f *attachFlags) arguments(sources config.Sources) []string {
	words := []string{"attach"}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				words = append(words, "--"+flag, value)
			}
		}
	}
	add("cgroup", f.guard.spec)
	add("container", f.container)
	words = append(words, sources.Flags()...)
	add("metrics", f.metrics)
	if f.logFormat != "plain" {
		add("log-format", f.logFormat)
	}
	return words
}

func (f *attachFlags) restartCommand(sources config.Sources) string {
	if self, _ := cgroup.Of(os.Getpid()); strings.HasPrefix(path.Base(self.Name), "egressd@") {
		return printable.Command("sudo", "systemctl", "restart", path.Base(self.Name))
	}
	return "sudo egressd " + printable.Command(f.arguments(sources)...)
}

func (f *attachFlags) runSeal(cmd *cobra.Command) error {
	if f.policy.given(cmd) {
		return errors.New("--seal refuses everything, so it takes no policy")
	}
	group, err := f.group(cmd)
	if err != nil {
		return err
	}
	sealed, err := registry.Seal(group)
	if sealed {
		_ = provider.EndIdleTimes(approvalsFolder) // at boot /var may still be read-only, and the daemon tries again
		tell(cmd.ErrOrStderr(), "%s is sealed: it reaches nothing until `%s` runs", group.Name, registry.Entry{Name: group.Name}.Restart())
	} else if err == nil {
		tell(cmd.ErrOrStderr(), "%s has a guard already", group.Name)
	}
	return err
}
