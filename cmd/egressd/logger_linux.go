package main

import (
	"fmt"
	"io"

	"github.com/rs/zerolog"

	"github.com/egressd/egressd/internal/printable"
)

// plainLogger writes the daemon's messages in egressd's own voice.
func plainLogger(w io.Writer) zerolog.Logger {
	return zerolog.New(zerolog.ConsoleWriter{
		Out: w, NoColor: true, PartsOrder: []string{zerolog.MessageFieldName},
		FormatMessage: func(message any) string { return "egressd: " + printable.Lines(fmt.Sprint(message)) },
	})
}
