package asuser

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestOpenerHasOnlyTheUsersRights(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("needs root")
	}
	dir := t.TempDir()
	file := func(name string, gid int, mode os.FileMode) string {
		path := filepath.Join(dir, name)
		for _, err := range []error{os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.WriteFile(path, nil, mode), os.Chown(path, 0, gid)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		return path
	}
	public, err := os.Open(file("public", 0, 0o644))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = public.Close() }()
	open := Opener(syscall.Credential{Uid: 4242, Gid: 4242, Groups: []uint32{4243}})
	for path, want := range map[string]bool{
		public.Name():                          true,
		file("team", 4243, 0o640):              true,
		file("roots", 0, 0o640):                false,
		fmt.Sprintf("/dev/fd/%d", public.Fd()): false,
		"/proc/self/maps":                      false,
	} {
		opened, err := open(path, os.O_RDONLY, 0)
		if _ = opened.Close(); (err == nil) != want {
			t.Errorf("%s: got %v", path, err)
		}
		if _, err := os.ReadFile(path); err != nil {
			t.Errorf("root can no longer read it: %v", err)
		}
	}
}
