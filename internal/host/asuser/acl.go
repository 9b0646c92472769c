//go:build linux

package asuser

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// LetRead opens a file or folder of root's to one user, for reading, and closes it to all others.
// Making the user its owner would let an agent, which runs as that user, change it.
func LetRead(path string, uid int) error {
	// The form and the tags are those of linux/posix_acl_xattr.h.
	const version, nobody = 2, 1<<32 - 1
	const owner, user, group, mask, other = 0x01, 0x02, 0x04, 0x10, 0x20
	list, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, []struct {
		Tag, Rights uint16
		ID          uint32
	}{{owner, 7, nobody}, {user, 5, uint32(uid)}, {group, 0, nobody}, {mask, 5, nobody}, {other, 0, nobody}})
	return unix.Setxattr(path, "system.posix_acl_access", list, 0)
}
