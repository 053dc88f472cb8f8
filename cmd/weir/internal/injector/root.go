package injector

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	rootName       = "weir-root"
	brokersSecret  = "weir-brokers"
	authorityYears = 10
)

// root is the one Secret from which every key, password and certificate follows. What it gives is the same each time and in
// each replica, so replicas need not agree on anything, and a copy of this Secret restores them all.
//
// The labels and the method of derive are a stored format: other ones would give other keys for the stores.
type root struct {
	seed      []byte
	storeKeys [][]byte
	authority tls.Certificate
	// authorities is ca.crt: the authority, and any others that are trusted during a change of it.
	authorities []byte
}

// loadRoot makes the Secret if there is none. It is made here and not by Helm, so no upgrade or new rendering can replace it.
func (in *injector) loadRoot(ctx context.Context) (*root, error) {
	a, namespace := in.api, in.Namespace
	stored, err := get[secret](ctx, a, secretPath(namespace, rootName))
	if errors.Is(err, errNotFound) {
		stored, err = in.createRoot(ctx)
	}
	if errors.Is(err, errConflict) { // another replica was first
		stored, err = get[secret](ctx, a, secretPath(namespace, rootName))
	}
	if err != nil {
		return nil, err
	}
	r, err := parseRoot(stored.Data)
	if err != nil {
		return nil, fmt.Errorf("the Secret %s: %w", rootName, err)
	}
	return r, nil
}

// createRoot refuses where there was one before, since a new one would lock every sidecar out.
func (in *injector) createRoot(ctx context.Context) (secret, error) {
	existed, err := in.rootExisted(ctx)
	if err != nil {
		return secret{}, err
	}
	if existed {
		return secret{}, fmt.Errorf("the Secret %s is gone; apply your copy, or give up all stored records with "+
			"'kubectl delete secret,configmap --all-namespaces -l app.kubernetes.io/managed-by=weir-injector'", rootName)
	}
	created := secret{newHeader("v1", "Secret", rootName), newRootFiles()}
	return created, send(ctx, in.api, http.MethodPost, collectionPath(in.Namespace, "secrets"), "application/json", created)
}

// rootExisted looks beyond the chart's namespace too, since that may have been deleted as a whole.
func (in *injector) rootExisted(ctx context.Context) (bool, error) {
	_, err := get[secret](ctx, in.api, secretPath(in.Namespace, brokersSecret))
	if !errors.Is(err, errNotFound) {
		return true, err
	}
	if len(in.Namespaces) == 0 {
		return false, nil
	}
	supplied, err := in.suppliedNamespaces(ctx)
	return len(supplied) > 0, err
}

func newRootFiles() files {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Weir"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(authorityYears, 0, 0),
	}
	authority := encode(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)), key)
	return files{"ca.crt": authority.certificate, "ca.key": authority.key, "seed": randomLine(), "store.key": randomLine()}
}

func randomLine() []byte {
	random := make([]byte, 32)
	_, _ = rand.Read(random) // it never fails
	return []byte(hex.EncodeToString(random) + "\n")
}

func parseRoot(data files) (r *root, err error) {
	r = &root{seed: []byte(strings.TrimSpace(string(data["seed"]))), authorities: data["ca.crt"]}
	if len(r.seed) < 32 {
		return nil, errors.New("seed needs at least 32 random characters")
	}
	r.authority, err = tls.X509KeyPair(data["ca.crt"], data["ca.key"])
	if err != nil {
		return nil, fmt.Errorf("ca.crt and ca.key: %w", err)
	}
	for _, line := range keyLines(data["store.key"]) {
		key, err := hex.DecodeString(line)
		if err != nil || len(key) != 32 {
			return nil, errors.New("each line of store.key must be 64 hex digits")
		}
		r.storeKeys = append(r.storeKeys, key)
	}
	if len(r.storeKeys) == 0 {
		return nil, errors.New("store.key has no key")
	}
	// A key that cannot sign fails here, and so nowhere later.
	_, err = r.sign("check", nil)
	return r, err
}

// keyLines returns a key file's keys, without its comments.
func keyLines(file []byte) (keys []string) {
	for line := range strings.Lines(strings.TrimPrefix(string(file), "\ufeff")) {
		line, _, _ = strings.Cut(line, "#")
		keys = append(keys, strings.Fields(line)...)
	}
	return keys
}

func derive(secret []byte, label string) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(label))
	return mac.Sum(nil)
}

func (r *root) password(label string) []byte {
	return []byte(hex.EncodeToString(derive(r.seed, "password "+label)))
}

// storeKeyFile has a line for each of the root's, so rotating those rotates every namespace's keys.
func (r *root) storeKeyFile(namespace string) (file []byte) {
	for _, key := range r.storeKeys {
		file = fmt.Appendf(file, "%x\n", derive(key, "store key "+namespace))
	}
	return file
}

// sharesKey reports whether a sidecar that went from one key file to the other could still read its store.
func sharesKey(a, b []byte) bool {
	return slices.ContainsFunc(keyLines(a), func(key string) bool { return slices.Contains(keyLines(b), key) })
}

// keyPair is in PEM.
type keyPair struct{ certificate, key []byte }

// issue returns a certificate that lasts as long as the authority.
func (r *root) issue(name string, hosts []string, usages ...x509.ExtKeyUsage) keyPair {
	return must(r.sign(name, hosts, usages...))
}

func (r *root) sign(name string, hosts []string, usages ...x509.ExtKeyUsage) (keyPair, error) {
	template, key := r.template(name, hosts, usages)
	// Without a source of randomness, a signature is the same each time.
	der, err := x509.CreateCertificate(nil, template, r.authority.Leaf, key.Public(), r.authority.PrivateKey)
	return encode(der, key), err
}

// selfSignedClient returns a client's certificate that counts only where it is itself listed as an authority.
func (r *root) selfSignedClient(name string) keyPair {
	template, key := r.template(name, nil, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth})
	return encode(must(x509.CreateCertificate(nil, template, template, key.Public(), key)), key)
}

func (r *root) template(name string, hosts []string, usages []x509.ExtKeyUsage) (*x509.Certificate, *ecdsa.PrivateKey) {
	scalar := derive(r.seed, "private key "+name)
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	for err != nil { // one in 2^32 is beyond the curve's order
		scalar = derive(scalar, "again")
		key, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	}
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(derive(r.seed, fmt.Sprint("serial ", name, hosts))[:16]),
		Subject:      pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usages,
		NotBefore: r.authority.Leaf.NotBefore, NotAfter: r.authority.Leaf.NotAfter,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template, key
}

func encode(certificate []byte, key *ecdsa.PrivateKey) keyPair {
	return keyPair{
		certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

// must is for calls that fail only on arguments which this package never gives.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
