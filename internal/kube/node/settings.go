//go:build linux

package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// nodeRoot is the node's own root folder, since the daemon shares its PID namespace.
	nodeRoot   = "/proc/1/root"
	ownStore   = "/etc/ssl/certs/ca-certificates.crt"
	bpffs      = "/sys/fs/bpf"
	extraRoots = "/extra-roots/roots.pem"
)

// nodeStores are where distributions keep their authorities. Files come before the links to them,
// because an absolute link would be followed in the daemon's own root.
var nodeStores = []string{"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/var/lib/ca-certificates/ca-bundle.pem", ownStore, "/etc/pki/tls/certs/ca-bundle.crt"}

// keepToCgroups makes the file that keeps egressd from loading machine-wide hooks, if the chart asks
// for it or the node has it. The loader looks only in the daemon's container.
func keepToCgroups(asked bool, nodeFile, ownFile string) error {
	if _, err := os.Lstat(nodeFile); !asked && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.WriteFile(ownFile, nil, 0o644); err != nil {
		return fmt.Errorf("keep to the hooks of cgroups: %w", err)
	}
	return nil
}

// checkNodeView makes sure that process 1 is the node's, and that pins will outlive the daemon. In a
// PID namespace of its own the daemon would miss the node's settings, and could not enter the pods' networks.
func checkNodeView() error {
	own, ownErr := os.Stat("/")
	first, firstErr := os.Stat(nodeRoot)
	if err := errors.Join(ownErr, firstErr); err != nil || os.SameFile(own, first) {
		return errors.Join(errors.New("the daemon cannot see the node's processes: it needs hostPID and SYS_PTRACE"), err)
	}
	// The loader would mount a bpffs in the container, and every guard would end with the daemon.
	var pins unix.Statfs_t
	if err := unix.Statfs(nodeRoot+bpffs, &pins); err != nil || pins.Type != unix.BPF_FS_MAGIC {
		return errors.Join(errors.New("the node has no BPF file system: mount one on "+bpffs+", then delete this pod"), err)
	}
	return nil
}

// copyRoots makes the daemon's store of authorities from the node's and the chart's extraRoots.
// Inspected servers are verified against it, and pods that trust a guard trust it too.
func copyRoots() error {
	roots, _ := os.ReadFile(extraRoots)
	for _, store := range nodeStores {
		if bundle, err := os.ReadFile(nodeRoot + store); err == nil {
			roots = slices.Concat(roots, []byte("\n"), bundle)
			break
		}
	}
	return os.WriteFile(ownStore, roots, 0o644)
}
