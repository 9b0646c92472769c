package history

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/egressd/egressd/cgroup"
)

// Root holds a folder for each guard.
const Root = "/var/log/egressd"

const (
	runFolder = "run"
	// maxFolderName leaves room for a hash within the 255 bytes of a file name.
	maxFolderName = 200
)

// Path returns the folder of the guard on that cgroup, named as in cgroup.Group.Name. The
// guards of `run` are gone once their command ends, so they all share one.
func Path(cgroupName string) string {
	if strings.HasPrefix(path.Base(cgroupName), cgroup.RunPrefix) {
		return path.Join(Root, runFolder)
	}
	name := url.QueryEscape(cgroupName)
	if name == runFolder || strings.Trim(name, ".") == "" {
		name = "@" + name // no escaped name holds "@"
	}
	if len(name) > maxFolderName {
		name = fmt.Sprintf("%.*s@%.16x", maxFolderName, name, sha256.Sum256([]byte(cgroupName)))
	}
	return path.Join(Root, name)
}
