//go:build linux

package guard

import (
	"context"
	"testing"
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
