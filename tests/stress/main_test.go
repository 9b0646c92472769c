//go:build stress

// Package stress shows that a guard stays shut, and that allowed work goes on, through crashes,
// floods and a failing machine. Run it with `make stress`, or `make stress-short`.
package stress

import (
	"flag"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

var (
	seed       = flag.Uint64("seed", 1, "picks the moments of the kills")
	nextBinary = flag.String("next-binary", "", "another build of egressd, to upgrade to")
	raceBinary = flag.String("race-binary", "", "egressd built with -race")
)

func TestMain(m *testing.M) {
	if inGuest() {
		os.Exit(m.Run())
	}
	lab.Main(m)
}

// size picks between the full form and that of -short.
func size[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

func seeded(t *testing.T) *rand.Rand {
	t.Logf("-seed %d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

func built(t *testing.T, path *string) string {
	t.Helper()
	if *path == "" {
		t.Fatal("this test needs a second build of egressd: run it through make stress")
	}
	return *path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
