package main

import (
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"
	"github.com/rs/zerolog/diode"

	"github.com/egressd/egressd/internal/printable"
)

const (
	// maxQueuedMessages wait for a slow reader of the output. Past that, the oldest are dropped and counted.
	maxQueuedMessages = 1024
	// outputPatience is how long an ending process waits for that reader.
	outputPatience = time.Second / 2
)

// newLogger returns the daemon's logger, which never waits for w. flush writes what is left.
func newLogger(w io.Writer, asJSON bool) (_ zerolog.Logger, flush func()) {
	format := plainLogger
	if asJSON {
		format = func(w io.Writer) zerolog.Logger { return zerolog.New(w).With().Timestamp().Logger() }
	}
	direct := format(w)
	queue := diode.NewWriter(struct{ io.Writer }{w}, maxQueuedMessages, 0, func(dropped int) {
		direct.Warn().Msgf("dropped %s that nobody read in time", printable.Plural(uint64(dropped), "message"))
	})
	return format(queue), func() {
		flushed := make(chan struct{})
		go func() {
			defer close(flushed)
			queue.Close()
		}()
		awaitOutput(flushed)
	}
}

func awaitOutput(written <-chan struct{}) {
	select {
	case <-written:
	case <-time.After(outputPatience):
	}
}

// plainLogger writes the daemon's messages in egressd's own voice.
func plainLogger(w io.Writer) zerolog.Logger {
	return zerolog.New(zerolog.ConsoleWriter{
		Out: w, NoColor: true, PartsOrder: []string{zerolog.MessageFieldName},
		FormatMessage: func(message any) string { return "egressd: " + printable.Lines(fmt.Sprint(message)) },
	})
}
