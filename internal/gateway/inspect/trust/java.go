package trust

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/binary"
	"strconv"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

const (
	javaOptions        = "JAVA_TOOL_OPTIONS"
	javaStoreOption    = "-Djavax.net.ssl.trustStore="
	javaPasswordOption = "-Djavax.net.ssl.trustStorePassword="
)

func (s *rootSet) javaEntries() []pkcs12.TrustStoreEntry {
	entries := make([]pkcs12.TrustStoreEntry, len(s.list))
	for i, der := range s.list {
		entries[i] = pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: der}, FriendlyName: "root" + strconv.Itoa(i)}
	}
	return entries
}

// javaRoots reads the store that the caller's Java would use.
func (c Caller) javaRoots() (certificates [][]byte) {
	env := environment(c.Environ)
	var file, password string
	if home := env.get("JAVA_HOME"); home != "" {
		file = home + "/lib/security/cacerts"
	}
	for option := range strings.FieldsSeq(env.get(javaOptions)) {
		if value, found := strings.CutPrefix(option, javaStoreOption); found {
			file = value
		} else if value, found := strings.CutPrefix(option, javaPasswordOption); found {
			password = value
		}
	}
	store := c.read(cmp.Or(file, "/etc/ssl/certs/java/cacerts"))
	if bytes.HasPrefix(store, []byte("\xfe\xed\xfe\xed")) {
		return certificatesInJKS(store)
	}
	for _, password := range []string{password, "changeit"} {
		parsed, _ := pkcs12.DecodeTrustStore(store, password)
		for _, certificate := range parsed {
			certificates = append(certificates, certificate.Raw)
		}
	}
	return certificates
}

// certificatesInJKS reads Java's older format, in which each certificate follows its type and its
// length unencrypted.
func certificatesInJKS(store []byte) (certificates [][]byte) {
	for {
		_, rest, _ := bytes.Cut(store, []byte("\x00\x05X.509"))
		if len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
			return certificates
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		certificates, store = append(certificates, rest[4:end]), rest[end:]
	}
}
