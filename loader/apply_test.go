package loader

import (
	"errors"
	"fmt"
	"testing"

	"github.com/egressd/egressd/policy"
)

// Each round differs from the last by one rule, as after an edit.
func BenchmarkApply(b *testing.B) {
	for _, size := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			rules := make([]string, size)
			for i := range rules {
				rules[i] = fmt.Sprintf("198.%d.%d.%d:443", 18+i>>16, i>>8&255, i&255)
			}
			guard, _ := newGuard(b)
			for round := 0; b.Loop(); round++ {
				b.StopTimer()
				rules[0] = fmt.Sprintf("192.0.2.%d", round%256)
				p := allowing(b, rules...)
				b.StartTimer()
				must(b, guard.Apply(p, 0, Daemon{}))
			}
		})
	}
}

func BenchmarkApplyDeniedNames(b *testing.B) {
	guard, _ := newGuard(b)
	var layer policy.Layer
	for i := range 100_000 {
		must(b, layer.Add(policy.DenyList, fmt.Sprint("n", i, ".test"), policy.Source{}))
	}
	p, err := policy.New(layer)
	must(b, errors.Join(err, guard.Apply(p, 0, Daemon{})))
	for b.Loop() {
		must(b, guard.Apply(p, 0, Daemon{}))
	}
}
