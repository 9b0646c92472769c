package trust

import (
	"bytes"
	"encoding/pem"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// storePaths are where Debian, Red Hat, SUSE and Alpine keep the machine's roots.
var storePaths = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

func machineStore() (path string, bundle []byte) {
	for _, path := range storePaths {
		if bundle, err := os.ReadFile(path); err == nil {
			return path, bundle
		}
	}
	return "", nil
}

// The variables override these settings of npm, git, pip and cargo, so the roots that the settings
// name must be in the bundle.
var (
	settingFiles = []string{
		"~/.npmrc", ".npmrc", "~/.gitconfig", "~/.config/git/config", "/etc/gitconfig", ".git/config",
		"~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf", "~/.cargo/config.toml",
	}
	rootSetting = regexp.MustCompile(`(?im)^[ \t]*(?:cafile|sslCAInfo|cert|(?:http\.)?cainfo)[ \t]*[=:][ \t]*["']?([^"'\r\n]+)`)
)

// roots returns the certificates that the caller's variables and settings name. A file that cannot
// be read gave the caller no roots either.
func (c Caller) roots() (certificates [][]byte) {
	var paths []string
	for _, name := range slices.Concat(bundleVariables, extraVariables) {
		paths = append(paths, environment(c.Environ).get(name))
	}
	for _, file := range settingFiles {
		for _, match := range rootSetting.FindAllSubmatch(c.read(file), -1) {
			paths = append(paths, strings.TrimSpace(string(match[1])))
		}
	}
	slices.Sort(paths)
	for _, file := range slices.Compact(paths) {
		certificates = append(certificates, certificatesIn(c.read(file))...)
	}
	return append(certificates, c.javaRoots()...)
}

func (c Caller) read(file string) []byte {
	if inHome, found := strings.CutPrefix(file, "~/"); found {
		file = path.Join(c.Home, inHome)
	}
	if file == "" {
		return nil
	}
	content, _ := c.ReadFile(file)
	return bytes.TrimPrefix(content, []byte("\ufeff"))
}

// certificatesIn leaves out all else that a PEM file may hold, such as a key.
func certificatesIn(bundle []byte) (certificates [][]byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, block.Bytes)
		}
	}
	return certificates
}

func encodePEM(certificates [][]byte) []byte {
	var bundle bytes.Buffer
	for _, der := range certificates {
		_ = pem.Encode(&bundle, &pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	return bundle.Bytes()
}

// rootSet is certificates in DER, each once, in the order in which they came.
type rootSet struct {
	list [][]byte
	seen map[string]bool
}

func (s *rootSet) add(certificates [][]byte) {
	if s.seen == nil {
		s.seen = map[string]bool{}
	}
	for _, der := range certificates {
		if !s.seen[string(der)] {
			s.list, s.seen[string(der)] = append(s.list, der), true
		}
	}
}
