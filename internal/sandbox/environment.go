package sandbox

import (
	"os"
	"slices"
	"strings"
)

// environment returns the command's. It is sudo's caller's, else this
// process's, and names the account if that is somebody else's.
func environment(who account, sudo sudoProcess) (env []string, err error) {
	env, owner := os.Environ(), uint32(os.Getuid())
	if sudo.pid != 0 {
		owner, _ = sudoCaller()
		if env, err = sudo.callerEnvironment(); err != nil {
			return nil, err
		}
	}
	if owner != who.UID {
		env = setVariable(env, "HOME", who.Home)
		env = setVariable(env, "USER", who.Name)
		env = setVariable(env, "LOGNAME", who.Name)
		env = unsetVariable(env, "XDG_RUNTIME_DIR")
	}
	return env, nil
}

func setVariable(env []string, name, value string) []string {
	return append(unsetVariable(env, name), name+"="+value)
}

func unsetVariable(env []string, name string) []string {
	return slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
}

// LookUpVariable is os.LookupEnv for an environment other than the process's own.
func LookUpVariable(env []string, name string) (value string, found bool) {
	for _, setting := range env {
		if value, found := strings.CutPrefix(setting, name+"="); found {
			return value, true
		}
	}
	return "", false
}
