//go:build linux

package unixsockets

import (
	"context"
	"slices"
	"time"

	"github.com/egressd/egressd/loader"
)

const (
	surveyInterval = time.Second
	// restFactor keeps a search that millions of sockets have made slow to a fifth of one processor.
	restFactor = 4
)

// Watch repeats the search until ctx ends, since the kernel tells nobody when a socket is bound. It calls
// found whenever the sockets have changed, and each second besides. A value on hints has it search at once.
func (s *Search) Watch(ctx context.Context, interval time.Duration, hints <-chan struct{}, found func([]Socket, error)) {
	var last []loader.Listener
	var surveyed time.Time
	for ctx.Err() == nil {
		began := time.Now()
		var err error
		due := began.Sub(surveyed) >= surveyInterval
		if due {
			surveyed, err = began, s.survey()
		}
		var listeners []loader.Listener
		if err == nil {
			listeners, err = s.list()
		}
		rest := restFactor * time.Since(began)
		if err != nil {
			found(nil, err)
			rest = surveyInterval
		} else if due || !slices.Equal(last, listeners) {
			last = listeners
			found(s.locate(listeners))
		}
		wait(ctx, nil, rest)
		wait(ctx, hints, interval)
	}
}

func wait(ctx context.Context, early <-chan struct{}, limit time.Duration) {
	select {
	case <-ctx.Done():
	case <-early:
	case <-time.After(limit):
	}
}
