package lab

import "strings"

// Guard is a cgroup that egressd guards. What runs in it is the agent.
type Guard struct {
	*Cgroup
	// Daemon is the latest `egressd attach`.
	Daemon *Process
	// File is the policy file.
	File string
}

// Attach guards agent.slice with a policy file of this content, and waits until
// the daemon is ready. The flags go to `egressd attach`.
func (l *Lab) Attach(policy string, flags ...string) *Guard {
	l.t.Helper()
	return l.Cgroup("agent.slice").Attach(policy, flags...)
}

// Attach is [Lab.Attach] for this cgroup. If a guard is there and its daemon has
// ended, the new one adopts it.
func (c *Cgroup) Attach(policy string, flags ...string) *Guard {
	l := c.lab
	l.t.Helper()
	g := &Guard{Cgroup: c, File: l.Write(strings.ReplaceAll(c.Name, "/", "_")+".toml", policy+"\n")}
	g.Daemon = l.Outside.Start(append([]string{Binary(), "attach", "--cgroup", c.Name, "--policy", g.File}, flags...)...)
	g.Daemon.Await("guarding")
	l.t.Cleanup(func() {
		if l.t.Failed() {
			l.t.Logf("the daemon: %v", g.Daemon)
		}
	})
	return g
}

// Control runs `egressd COMMAND --cgroup NAME ARGS...` from outside.
func (g *Guard) Control(command string, args ...string) Result {
	g.lab.t.Helper()
	return g.lab.Egressd(append([]string{command, "--cgroup", g.Name}, args...)...)
}

// Reload replaces the policy file and has the daemon read it.
func (g *Guard) Reload(policy string) Result {
	g.lab.t.Helper()
	g.lab.Write(g.File, policy+"\n")
	return g.Control("reload")
}
