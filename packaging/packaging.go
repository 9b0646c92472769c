// Package packaging holds the files that an installation puts around the binary.
package packaging

import _ "embed" // for the unit below

// Binary is the path by which the units name egressd.
const Binary = "/usr/bin/egressd"

// SealUnit is the template of the unit that guards a slice's cgroup before the slice starts.
//
//go:embed systemd/egressd-seal@.service
var SealUnit string
