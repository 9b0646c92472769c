package inspect

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAuthorityOutlivesItsProcessAndItsCertificates(t *testing.T) {
	path := filepath.Join(t.TempDir(), "authority.pem")
	first, err := OpenAuthority(path)
	if err != nil {
		t.Fatal(err)
	}
	a, err := OpenAuthority(path)
	if info, _ := os.Stat(path); err != nil || !bytes.Equal(a.Root(), first.Root()) || info.Mode().Perm() != 0o600 {
		t.Fatalf("reopened with error %v and mode %v", err, info.Mode())
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(first.Root())
	for _, jump := range []time.Duration{0, 2 * leafLifetime, -10 * day} {
		a.now = func() time.Time { return time.Now().Add(jump) }
		issued, err := a.certificate(&tls.ClientHelloInfo{ServerName: "Good.test"})
		if err != nil {
			t.Fatal(err)
		}
		leaf, err := x509.ParseCertificate(issued.Certificate[0])
		if err == nil {
			_, err = leaf.Verify(x509.VerifyOptions{DNSName: "good.test", Roots: roots, CurrentTime: a.now()})
		}
		// Python's strict checks want the key identifiers.
		if err != nil || leaf.AuthorityKeyId == nil || leaf.SubjectKeyId == nil {
			t.Errorf("after %v: %v", jump, err)
		}
	}
}
