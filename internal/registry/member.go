//go:build linux

package registry

import (
	"os/user"
	"slices"
	"strconv"
)

// IsMember reports whether a user other than root is in ReadersGroup. It only chooses between
// wordings: no right depends on it.
func IsMember(uid int) bool {
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil || uid == 0 {
		return false
	}
	groups, _ := account.GroupIds()
	members, err := user.LookupGroup(ReadersGroup)
	return err == nil && slices.Contains(groups, members.Gid)
}
