package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// nobodyID is the kernel's overflow id, which serves where no account has the name.
const nobodyID = 65534

// account is who the command runs as.
type account struct {
	Name, Home string
	UID, GID   uint32
	Groups     []uint32
}

func (a account) rights() syscall.Credential {
	return syscall.Credential{Uid: a.UID, Gid: a.GID, Groups: a.Groups}
}

// chooseAccount returns the named user, else the user behind sudo, else nobody.
// Root is never chosen unasked, even when root ran sudo.
func chooseAccount(name string) (account, error) {
	if name = strings.TrimSpace(name); name != "" {
		return lookUp(name)
	}
	if uid, ok := sudoCaller(); ok && uid != 0 {
		who, err := lookUp(strconv.FormatUint(uint64(uid), 10))
		if gid, ok := parseID(os.Getenv("SUDO_GID")); ok {
			who.GID = gid
		}
		return who, err
	}
	if who, err := lookUp("nobody"); err == nil {
		return who, nil
	}
	return lookUp(strconv.Itoa(nobodyID))
}

// sudoCaller reads a variable that sudo sets itself, whatever its caller passed.
func sudoCaller() (uid uint32, ok bool) {
	return parseID(os.Getenv("SUDO_UID"))
}

// parseID refuses the largest value too: to the kernel it means "leave as it is".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && uint32(id) != ^uint32(0)
}

// lookUp finds a user by name or number. A number needs no account.
func lookUp(name string) (account, error) {
	uid, numeric := parseID(name)
	find := user.Lookup
	if numeric {
		find = user.LookupId
	}
	if u, err := find(name); err == nil {
		groups, _ := u.GroupIds()
		return newAccount(u, groups)
	}
	// A static binary reads only /etc/passwd, and the user may be in LDAP.
	if f := strings.Split(ask("/usr/bin/getent", "passwd", "--", name), ":"); len(f) == 7 {
		u := &user.User{Username: f[0], Uid: f[2], Gid: f[3], HomeDir: f[5]}
		return newAccount(u, strings.Fields(ask("/usr/bin/id", "-G", "--", u.Username)))
	}
	if numeric {
		return account{Name: name, Home: "/", UID: uid, GID: nobodyID}, nil
	}
	return account{}, fmt.Errorf("there is no user %q: give --user a name that `id` knows, or a number", name)
}

func newAccount(u *user.User, groups []string) (account, error) {
	uid, uidOK := parseID(u.Uid)
	gid, gidOK := parseID(u.Gid)
	if !uidOK || !gidOK {
		return account{}, fmt.Errorf("user %q has the ids %q and %q: correct the account", u.Username, u.Uid, u.Gid)
	}
	who := account{Name: u.Username, Home: u.HomeDir, UID: uid, GID: gid}
	for _, group := range groups {
		if id, ok := parseID(group); ok {
			who.Groups = append(who.Groups, id)
		}
	}
	return who, nil
}

// ask returns what a system program prints, or nothing if it fails.
func ask(program string, args ...string) string {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{}
	out, _ := cmd.Output()
	return string(out)
}
