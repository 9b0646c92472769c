package lab

import (
	"fmt"
	"os"
	"slices"
)

// T is the part of [testing.TB] that the lab uses. Whatever goes wrong in the
// lab ends the test through Fatalf, so its methods return no errors.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Program is [Main] for a main program: it runs body inside the seal and exits,
// with status 1 if body called Fatalf. Whatever precedes the call runs more than once.
func Program(body func(T)) {
	enter(provideBinary)
	var p program
	body(&p)
	p.exit()
}

type program struct {
	cleanups []func()
	status   int
}

func (*program) Helper()            {}
func (p *program) Failed() bool     { return p.status != 0 }
func (p *program) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

func (*program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Logf(format, args...)
	p.status = 1
	p.exit()
}

func (p *program) exit() {
	cleanups := p.cleanups
	p.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
	os.Exit(p.status)
}
