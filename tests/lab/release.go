package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// MainWithRelease is [Main] for tests that also run the egressd of an earlier commit. It builds
// that from the repository's history before the seal, since the build may need modules.
func MainWithRelease(m interface{ Run() int }, commit string) {
	enter(func(scratch string) error {
		if err := provideBinary(scratch); err != nil {
			return err
		}
		build := exec.Command("sh", "-ec", `mkdir "$1.source"
			git -c safe.directory='*' -C "$(dirname "$(go env GOMOD)")" archive --output "$1.tar" "$2"
			tar -xf "$1.tar" -C "$1.source"
			CGO_ENABLED=0 go -C "$1.source" build -buildvcs=false -trimpath -o "$1" ./cmd/egressd`, "sh", ReleaseBinary(), commit)
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building commit %s, which a shallow clone lacks: %w\n%s", commit, err, output)
		}
		return nil
	})
	os.Exit(m.Run())
}

// ReleaseBinary returns the path of the egressd that [MainWithRelease] built.
func ReleaseBinary() string { return filepath.Join(filepath.Dir(Binary()), "release") }
