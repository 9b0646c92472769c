// Package inspect holds what a guard needs in order to read inside TLS: its certificate authority,
// and its secrets with their placeholders. Package relay carries the traffic.
package inspect

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
)

const (
	day = 24 * time.Hour
	// rootLifetime outlasts any guard, because a client reads its roots only once.
	rootLifetime = 20 * 365 * day
	leafLifetime = 30 * day
	// maxLeaves bounds the cache, which an agent can fill with names under a wildcard.
	maxLeaves = 512
)

// Authority issues the certificates that one guard shows to its own clients.
type Authority struct {
	root    *x509.Certificate
	key     *ecdsa.PrivateKey
	leafKey *ecdsa.PrivateKey
	config  *tls.Config
	now     func() time.Time

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// OpenAuthority reads the authority in a file. If there is none, it makes one that only this user
// can read.
func OpenAuthority(path string) (*Authority, error) {
	stored, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if stored, err = newRoot(); err == nil {
			err = renameio.WriteFile(path, stored, 0o600)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the guard's certificate authority: %w", err)
	}
	a, err := parseAuthority(stored)
	if err != nil {
		return nil, fmt.Errorf("read the guard's certificate authority in %s: %w", path, err)
	}
	return a, nil
}

// newRoot returns a certificate and its key in PEM.
func newRoot() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// Clients find an issuer by its name, so a bundle with two guards' roots needs two names.
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"egressd"}, CommonName: "egressd guard " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-365 * day), NotAfter: time.Now().Add(rootLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return append(encodePEM("CERTIFICATE", certificate), encodePEM("PRIVATE KEY", private)...), err
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func parseAuthority(stored []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(stored, stored)
	if err != nil {
		return nil, err
	}
	key, isECDSA := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !isECDSA {
		return nil, errors.New("its key is not an ECDSA key")
	}
	a := &Authority{root: pair.Leaf, key: key, now: time.Now, leaves: map[string]*tls.Certificate{}}
	a.config = &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, GetCertificate: a.certificate,
		// These connections never leave loopback, so post-quantum keys and small records gain nothing.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384}, DynamicRecordSizingDisabled: true,
	}
	a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, err
}

// Root returns the certificate that clients must trust, in PEM.
func (a *Authority) Root() []byte { return encodePEM("CERTIFICATE", a.root.Raw) }

// ServerConfig answers a hello with a certificate for whatever name it gives. The caller must have
// judged that name.
func (a *Authority) ServerConfig() *tls.Config { return a.config }

func (a *Authority) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name, now := strings.ToLower(hello.ServerName), a.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[name]; leaf != nil && now.After(leaf.Leaf.NotBefore) && now.Add(day).Before(leaf.Leaf.NotAfter) {
		return leaf, nil
	}
	leaf, err := a.issue(name, now)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[name] = leaf
	return leaf, nil
}

func (a *Authority) issue(name string, now time.Time) (*tls.Certificate, error) {
	public, err := a.leafKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	keyID := sha256.Sum256(public)
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"egressd"}}, DNSNames: []string{name}, SubjectKeyId: keyID[:20],
		NotBefore: now.Add(-day), NotAfter: now.Add(leafLifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: template}, nil
}
