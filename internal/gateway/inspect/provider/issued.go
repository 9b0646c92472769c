package provider

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
)

// issuedSlots makes the file at most 512 KiB.
const issuedSlots = 16 << 10

// Issued keeps what a service has given out to the user, such as session tokens and addresses for
// uploads, in a file that a guard's successive daemons share. The file is a table of digests, in
// which a new one may displace another, so no agent can make it grow. The zero value keeps nothing.
type Issued struct {
	File *os.File
	// Owner keeps apart the Judges that share a file.
	Owner string
}

func (i Issued) slotOf(key string) (sum [sha256.Size]byte, offset int64) {
	sum = sha256.Sum256([]byte(i.Owner + " " + key))
	return sum, int64(binary.BigEndian.Uint32(sum[:])%issuedSlots) * sha256.Size
}

func (i Issued) add(key string) {
	if i.File != nil {
		sum, offset := i.slotOf(key)
		_, _ = i.File.WriteAt(sum[:], offset) // this daemon remembers it all the same
	}
}

func (i Issued) has(key string) bool {
	if i.File == nil {
		return false
	}
	var stored [sha256.Size]byte
	sum, offset := i.slotOf(key)
	_, err := i.File.ReadAt(stored[:], offset)
	return err == nil && stored == sum
}
