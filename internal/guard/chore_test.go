//go:build linux

package guard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestRequestsDuringARunAreServedByOneMore(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	runs, started, proceed := 0, make(chan struct{}), make(chan struct{})
	c := &chore{ctx: ctx, do: func() {
		runs++
		started <- struct{}{}
		<-proceed
	}}
	first := c.request()
	<-started
	second, third := c.request(), c.request()
	proceed <- struct{}{}
	<-first
	<-started
	select {
	case <-second:
		t.Fatal("a request was served by a run that began before it")
	default:
	}
	proceed <- struct{}{}
	<-second
	<-third
	cancel()
	<-c.request()
	if c.wait(); runs != 2 {
		t.Errorf("%d runs, want 2", runs)
	}
}

func TestOnlyAPacedChoreRestsBetweenRequestedRuns(t *testing.T) {
	const length = time.Second
	for paced, wanted := range map[bool]time.Duration{false: 2 * length, true: (restFactor + 2) * length} {
		synctest.Test(t, func(t *testing.T) {
			c := &chore{ctx: t.Context(), paced: paced, do: func() { time.Sleep(length) }}
			c.request()
			synctest.Wait() // until that run is under way
			asked := time.Now()
			if <-c.request(); time.Since(asked) != wanted {
				t.Errorf("paced %t: the run ended after %v, want %v", paced, time.Since(asked), wanted)
			}
		})
	}
}
