package loader

import (
	"context"
	"path/filepath"
	"sync/atomic"

	"github.com/cilium/ebpf"
)

// A spare is a small guard that has its maps and its verified programs, but no name or cgroup yet.
// The kernel verifies programs for each guard anew, which is nearly all the time that one takes.
var spares atomic.Pointer[chan *Guard]

// KeepSpares has up to count guards ready for CreateSmall, until ctx ends or one cannot be made.
// Nothing of them is pinned, so they end with the process. Only one call may run at a time.
func KeepSpares(ctx context.Context, count int) error {
	if err := mayLoad(); err != nil {
		return err
	}
	ready := make(chan *Guard, count-1) // one more waits to be sent
	spares.Store(&ready)
	defer func() {
		close(ready)
		for g := range ready {
			g.Close()
		}
	}()
	for {
		g, err := newSpare()
		if err != nil {
			return err
		}
		select {
		case ready <- g:
		case <-ctx.Done():
			g.Close()
			return nil
		}
	}
}

func newSpare() (*Guard, error) {
	g, err := new(Guard).withMaps(func(name string) (*ebpf.Map, error) { return newMap(name, true) })
	if err != nil {
		return nil, err
	}
	programs, err := g.Load()
	if err != nil {
		g.Close()
		return nil, err
	}
	g.verified.Store(programs)
	return g, nil
}

// takeSpare returns nil if none is ready.
func takeSpare() *Guard {
	if ready := spares.Load(); ready != nil {
		select {
		case g := <-*ready:
			return g
		default:
		}
	}
	return nil
}

func (g *Guard) pinSpare(dir string) (*Guard, error) {
	g.dir = dir
	if err := g.pinMaps(filepath.Join(dir, mapsFolder)); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}
