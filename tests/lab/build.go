package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
)

const (
	binaryVariable  = "EGRESSD_BINARY"
	scratchVariable = "EGRESSD_LAB_SCRATCH"
	module          = "github.com/egressd/egressd"
)

// startingDir is inside the module, wherever a test has gone since.
var startingDir, _ = os.Getwd()

// Binary returns the path of the egressd under test, which any user may run.
// Commands in the lab also find it on their PATH.
func Binary() string {
	return filepath.Join(os.Getenv(scratchVariable), "egressd")
}

// Build compiles a main package of this module, such as "tests/goclient", into a
// static program that any user may run, and returns its path. It builds only once.
func (l *Lab) Build(pkg string) string {
	l.t.Helper()
	program := filepath.Join(filepath.Dir(Binary()), path.Base(pkg))
	if !exists(program) {
		l.must(build(pkg, program))
	}
	return program
}

func provideBinary(scratch string) error {
	if err := os.Setenv(scratchVariable, scratch); err != nil {
		return err
	}
	given := os.Getenv(binaryVariable)
	if given == "" {
		return build("cmd/egressd", Binary())
	}
	program, err := os.ReadFile(given)
	if err != nil {
		return fmt.Errorf("$%s: %w", binaryVariable, err)
	}
	return os.WriteFile(Binary(), program, 0o755)
}

func build(pkg, output string) error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", output, path.Join(module, pkg))
	cmd.Dir = startingDir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", pkg, err, out)
	}
	return nil
}
