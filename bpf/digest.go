//go:build linux && (amd64 || arm64)

package bpf

import "crypto/sha256"

// Digest tells this build's programs from any other's.
func Digest() [sha256.Size]byte { return sha256.Sum256(_GuardBytes) }
