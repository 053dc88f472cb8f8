// Package authtest makes certificates for tests, and checks signatures as MSK does.
package authtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// CA is a certificate authority.
type CA struct {
	File string // its certificate, as PEM
	Pool *x509.CertPool

	t           testing.TB
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// Leaf is a certificate that serves both a server and a client.
type Leaf struct {
	CertFile, KeyFile string // PEM; the key is PKCS #8
	Certificate       tls.Certificate
}

// NewCA makes an authority.
func NewCA(t testing.TB) *CA {
	t.Helper()
	ca := &CA{t: t, Pool: x509.NewCertPool()}
	self := ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA " + rand.Text()[:6]}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	ca.File, ca.certificate, ca.key = self.CertFile, self.Certificate.Leaf, self.Certificate.PrivateKey.(*ecdsa.PrivateKey)
	ca.Pool.AddCert(ca.certificate)
	return ca
}

// Issue makes a certificate with a common name, for the hosts given or else for loopback.
func (ca *CA) Issue(name string, hosts ...string) Leaf {
	return ca.IssueUntil(time.Now().Add(24*time.Hour), name, hosts...)
}

// IssueUntil is Issue with an end, which may lie in the past.
func (ca *CA) IssueUntil(end time.Time, name string, hosts ...string) Leaf {
	ca.t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: end, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "::1"}
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.sign(template)
}

// Client returns a configuration that trusts the authority, and presents the certificate if one is given.
func (ca *CA) Client(leaves ...Leaf) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: ca.Pool, ServerName: "localhost"}
	for _, leaf := range leaves {
		config.Certificates = append(config.Certificates, leaf.Certificate)
	}
	return config
}

// Replace overwrites the leaf's files with another's, one after the other, as a rotation does.
func (l Leaf) Replace(t testing.TB, with Leaf) {
	t.Helper()
	for to, from := range map[string]string{l.CertFile: with.CertFile, l.KeyFile: with.KeyFile} {
		data, err := os.ReadFile(from)
		check(t, err)
		check(t, os.WriteFile(to, data, 0o600))
	}
}

func (ca *CA) sign(template *x509.Certificate) Leaf {
	t := ca.t
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	parent, signer := ca.certificate, ca.key
	if parent == nil {
		parent, signer = template, key
	}
	template.NotBefore = time.Now().Add(-48 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, signer)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	dir := t.TempDir()
	leaf := Leaf{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	check(t, os.WriteFile(leaf.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	check(t, os.WriteFile(leaf.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	leaf.Certificate, err = tls.LoadX509KeyPair(leaf.CertFile, leaf.KeyFile)
	check(t, err)
	return leaf
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
