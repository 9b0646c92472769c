package sandbox

import (
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestASwappedLinkHasNoFileMadeOnTheMachine(t *testing.T) {
	freshTmp(t)
	inMirror, onMachine := folder(t, "/run/mirror", 0o755), folder(t, "/tmp/machine", 0o755)
	h := hider{devices: map[uint64]bool{must(identify(unix.AT_FDCWD, inMirror)).device: true}}
	check(os.Symlink(inMirror, "/tmp/link"))
	check(os.Symlink(onMachine, "/tmp/other"))
	var swapper sync.WaitGroup
	var isOver atomic.Bool
	swapper.Go(func() {
		for !isOver.Load() {
			check(unix.Renameat2(unix.AT_FDCWD, "/tmp/link", unix.AT_FDCWD, "/tmp/other", unix.RENAME_EXCHANGE))
		}
	})
	defer swapper.Wait()
	defer isOver.Store(true)

	// The two counts show that the link was met both ways.
	for made, refused := 0, 0; made < 500 || refused < 500; {
		if fd, err := h.pinOrMake("/tmp/link/"+strconv.Itoa(made)+"/file", unix.S_IFREG, syscall.Credential{}); err == nil {
			made++
			check(unix.Close(fd))
		} else {
			refused++
		}
		if planted := must(os.ReadDir(onMachine)); len(planted) > 0 {
			t.Fatalf("%s was made on the machine", planted[0].Name())
		}
	}
}

func TestAPathIsLookedUpWithTheCallersRights(t *testing.T) {
	freshTmp(t)
	closed := folder(t, "/run/closed", 0o700)
	check(os.WriteFile(closed+"/present", nil, 0o644))
	const countMounts = "grep -c /run/closed/ /proc/self/mountinfo"
	for _, path := range []string{closed + "/present", closed + "/absent"} {
		startShell(t, "-file", path).expect(countMounts+" | grep -cv ^0", "1")
		startShell(t, "-member", "-file", path).expect(countMounts, "0")
	}
}
