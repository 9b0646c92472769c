package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

// CAFile is the host's trust store, which holds only the world's authority.
const CAFile = "/etc/ssl/certs/ca-certificates.crt"

// TLSConfig returns a client configuration that trusts the world and asks for name.
func TLSConfig(name string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(authority().root)
	return &tls.Config{RootCAs: roots, ServerName: name}
}

// PublicKey returns the DER form of the key in every certificate of the world,
// for clients that do not read [CAFile].
func PublicKey() []byte { return authority().root.RawSubjectPublicKeyInfo }

type certificateAuthority struct {
	key    *ecdsa.PrivateKey
	root   *x509.Certificate
	pem    []byte
	issued sync.Map // Name to *tls.Certificate.
}

var authority = sync.OnceValue(func() *certificateAuthority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	exitOn(err)
	template := newCertificate("egressd lab")
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	exitOn(err)
	root, err := x509.ParseCertificate(der)
	exitOn(err)
	return &certificateAuthority{key: key, root: root, pem: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
})

// certificate vouches for the hello's name, or for the server's address if it has none.
func (a *certificateAuthority) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name := hello.ServerName
	if name == "" {
		name, _, _ = net.SplitHostPort(hello.Conn.LocalAddr().String())
	}
	known, _ := a.issued.Load(name)
	if certificate, ok := known.(*tls.Certificate); ok {
		return certificate, nil
	}
	template := newCertificate(name)
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.key}
	a.issued.Store(name, certificate)
	return certificate, nil
}

func newCertificate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(7 * 24 * time.Hour),
		BasicConstraintsValid: true,
	}
}
