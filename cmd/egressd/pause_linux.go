package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
)

func init() { register(newPauseCommand, newResumeCommand) }

func newPauseCommand() *cobra.Command {
	var guard guardFlag
	cmd := &cobra.Command{
		Use:   "pause DURATION",
		Short: "Let the agent connect freely for a while",
		Long: "Let the agent connect freely for a while. Cloud metadata, link-local and multicast addresses stay refused.\n\n" +
			"The kernel ends the pause, even with no daemon, and connections that only the pause allowed\nend with it.",
		Example: "  egressd pause 5m",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			duration, err := parseDuration(args[0])
			if err != nil {
				return err
			}
			return guard.change(cmd, control.Request{Op: control.OpPause, For: duration})
		},
	}
	guard.add(cmd)
	return cmd
}

func newResumeCommand() *cobra.Command {
	var guard guardFlag
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "End a pause",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := guard.change(cmd, control.Request{Op: control.OpPause})
			if !errors.Is(err, control.ErrNoDaemon) {
				return err
			}
			entry, err := guard.find()
			if err == nil {
				err = registry.Resume(entry)
			}
			if err == nil {
				printChanges(cmd, entry, control.Reply{Lines: []string{"not paused; its daemon is not running"}})
			}
			return err
		},
	}
	guard.add(cmd)
	return cmd
}

// parseDuration reads a span of time. Its limit keeps a deadline from overflowing.
func parseDuration(text string) (time.Duration, error) {
	const longest = 10 * 365 * 24 * time.Hour
	spelled := strings.ToLower(strings.TrimSpace(text))
	if days, err := strconv.ParseUint(strings.TrimSuffix(spelled, "d"), 10, 16); err == nil && strings.HasSuffix(spelled, "d") {
		spelled = fmt.Sprint(24*days, "h")
	}
	duration, err := time.ParseDuration(spelled)
	if err != nil || duration <= 0 || duration > longest {
		return 0, fmt.Errorf("%q is not a span of time: write one such as 90s, 10m, 8h or 2d, up to ten years", text)
	}
	return duration, nil
}
