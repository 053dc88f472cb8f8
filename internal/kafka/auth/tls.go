package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
)

// TLSFiles name PEM files. For a server, CAFile makes clients present a certificate
// that it signed. For a client, it replaces the system's roots, and the certificate is optional.
type TLSFiles struct {
	CertFile, KeyFile, CAFile string
}

type tlsMaterial struct {
	certificate *watched[*tls.Certificate] // nil: none
	authorities *watched[*x509.CertPool]   // nil: none
}

func loadTLS(files TLSFiles, log *slog.Logger) (m tlsMaterial, err error) {
	if (files.CertFile == "") != (files.KeyFile == "") {
		return m, errors.New("a certificate file and a key file go together: set both")
	}
	if files.CertFile != "" {
		m.certificate, err = watch(log, func(pem [][]byte) (*tls.Certificate, error) {
			certificate, err := tls.X509KeyPair(pem[0], pem[1])
			return &certificate, err
		}, files.CertFile, files.KeyFile)
	}
	if err == nil && files.CAFile != "" {
		m.authorities, err = watch(log, func(pem [][]byte) (*x509.CertPool, error) {
			pool := x509.NewCertPool()
			if !pool.AppendCertsFromPEM(pem[0]) {
				return nil, errors.New("the file holds no PEM certificate")
			}
			return pool, nil
		}, files.CAFile)
	}
	return m, err
}

// ServerTLS returns a configuration for tls.Server that follows the files.
func ServerTLS(files TLSFiles, log *slog.Logger) (*tls.Config, error) {
	if files.CertFile == "" {
		return nil, errors.New("serving TLS takes a certificate file and a key file")
	}
	m, err := loadTLS(files, log)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			// A resumed session would outlive a change of certificate.
			config := &tls.Config{
				MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
				Certificates: []tls.Certificate{*m.certificate.get()},
			}
			if m.authorities != nil {
				config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, m.authorities.get()
			}
			return config, nil
		},
	}, nil
}

// ClientTLS secures outgoing connections.
type ClientTLS struct {
	material   tlsMaterial
	serverName string
}

// NewClientTLS checks servers' certificates against serverName or, if that is empty, the host dialled.
func NewClientTLS(files TLSFiles, serverName string, log *slog.Logger) (*ClientTLS, error) {
	m, err := loadTLS(files, log)
	if err != nil {
		return nil, err
	}
	return &ClientTLS{m, serverName}, nil
}

// Config returns a configuration for one connection to host, from the files as they are now.
func (c *ClientTLS) Config(host string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: host, DynamicRecordSizingDisabled: true}
	if c.serverName != "" {
		config.ServerName = c.serverName
	}
	if c.material.authorities != nil {
		config.RootCAs = c.material.authorities.get()
	}
	if c.material.certificate != nil {
		// Always presented, so that a server which distrusts it says that, and not that there was none.
		certificate := c.material.certificate.get()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
	return config
}

// httpClient is for one request, with the files as they are now. It follows no redirect.
func (c *ClientTLS) httpClient() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c.Config(""), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Secure runs the handshake on a connection to addr, and closes it if that fails.
func (c *ClientTLS) Secure(ctx context.Context, conn net.Conn, addr string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(addr)
	secured := tls.Client(conn, c.Config(host))
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return secured, nil
}

// CertificateName names a verified client: by its certificate's common name or,
// failing that, its first URI or DNS name, or its whole subject. It is "" if there is no certificate.
func CertificateName(state tls.ConnectionState) string {
	if len(state.VerifiedChains) == 0 {
		return ""
	}
	switch leaf := state.VerifiedChains[0][0]; {
	case leaf.Subject.CommonName != "":
		return leaf.Subject.CommonName
	case len(leaf.URIs) > 0:
		return leaf.URIs[0].String()
	case len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0]
	default:
		return leaf.Subject.String()
	}
}

// Refused reports whether err says that one side did not accept the other's
// credentials, as opposed to a network that failed.
func Refused(err error) bool {
	var op *net.OpError
	alert := errors.As(err, &op) && op.Op == "remote error"
	return alert || errors.Is(err, ErrAuthentication) || errors.As(err, new(*tls.CertificateVerificationError))
}
