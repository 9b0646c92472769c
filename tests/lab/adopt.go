package lab

// Adopt joins a world to a throwaway system of tests/beds, which is sealed already
// and keeps its own /run, /etc and cgroups. It needs no [Main]. The caller chooses the resolver.
func Adopt(t T) *Lab {
	t.Helper()
	if !exists("/bed/start") {
		t.Fatalf("lab.Adopt works only inside tests/beds/systemd")
	}
	l := &Lab{t: t, cgroups: CgroupRoot}
	l.World = newWorld(l)
	l.open()
	return l
}
