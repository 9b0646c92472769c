// Package tests holds the end-to-end tests: the real binary, the real kernel and
// real clients, in the sealed lab. Each test of a refusal also makes the same
// attempt with no guard, and looks at what reached the world.
package tests

import (
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
