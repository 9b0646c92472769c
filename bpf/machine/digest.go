//go:build linux && (amd64 || arm64)

package machine

import "crypto/sha256"

// SearchDigest tells this build's search from any other's.
func SearchDigest() [sha256.Size]byte { return sha256.Sum256(_SearchBytes) }

// HooksDigest does the same for the hooks.
func HooksDigest() [sha256.Size]byte { return sha256.Sum256(_HooksBytes) }
