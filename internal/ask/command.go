package ask

import (
	"io"
	"os"
	"strconv"
	"strings"
)

const maxCommandLine = 1024

// commandLine returns the start of a process's command line, or "" if the process has ended.
func commandLine(pid uint32) string {
	file, err := os.Open("/proc/" + strconv.Itoa(int(pid)) + "/cmdline")
	if err != nil {
		return ""
	}
	defer file.Close()
	words, _ := io.ReadAll(io.LimitReader(file, maxCommandLine))
	return strings.ReplaceAll(strings.TrimRight(string(words), "\x00"), "\x00", " ")
}
