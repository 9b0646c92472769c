// Package lab runs egressd and real clients on a network that is sealed off
// from the machine.
//
// The calling program executes itself again in a new cgroup and in new network,
// mount, cgroup, IPC and UTS namespaces. That process is the lab's host. [New]
// joins it by a veth pair to one more namespace, the [World], which owns every
// address that a test may use, serves DNS, TLS and HTTP, and records what
// reaches it. Any number of such programs can run at once. They need root.
//
//	func TestMain(m *testing.M) { lab.Main(m) }
//
//	func TestUnlistedHost(t *testing.T) {
//		l := lab.New(t)
//		l.World.Site("listed.test")
//		l.World.Site("unlisted.test")
//		guard := l.Attach(`allow = ["listed.test"]`)
//		events := guard.Tail()
//
//		guard.Run("curl", "https://listed.test/").OK()
//		guard.Run("curl", "https://unlisted.test/").Fails()
//		events.Await(lab.Event{Reason: "unlisted", Host: "unlisted.test"})
//		if l.World.DNS.Asked("unlisted.test") {
//			t.Error("the name left the machine")
//		}
//		l.Outside.Run("curl", "https://unlisted.test/").OK() // the control
//	}
//
// A main program calls [Program] in place of [Main]. Package tests that need only
// namespaces and a cgroup tree of their own call [Isolate].
package lab
