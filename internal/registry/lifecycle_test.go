//go:build linux

package registry

import (
	"slices"
	"testing"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func TestASweepPassesOverARunThatIsStarting(t *testing.T) {
	run := Entry{cgroup.RunPrefix + "1-starting"}
	if err := run.Add(); err != nil {
		t.Fatal(err)
	}
	err := run.Exclusively(func() error {
		swept := make(chan struct{})
		go func() {
			SweepRuns()
			close(swept)
		}()
		select {
		case <-swept:
		case <-time.After(lab.Patience):
			t.Error("the sweep waits for the run")
		}
		return nil
	})
	if err != nil || !slices.Contains(All(), run) {
		t.Fatalf("the run was swept, or its lock failed: %v", err)
	}
	if SweepRuns(); slices.Contains(All(), run) {
		t.Error("a run that has ended was not swept")
	}
}
