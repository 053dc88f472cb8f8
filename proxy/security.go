package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/proxy/internal/principal"
)

// security holds a sidecar's credentials, for both of its sides.
type security struct {
	tls      *tls.Config  // nil: plaintext
	sasl     *auth.Server // nil: none
	clients  principal.Clients
	upstream principal.Credentials
	standby  principal.Credentials
}

func loadSecurity(cfg *config.Config, log *slog.Logger) (s security, err error) {
	if t := cfg.TLS; t != nil {
		s.tls, err = auth.ServerTLS(auth.TLSFiles{CertFile: t.CertFile, KeyFile: t.KeyFile, CAFile: t.ClientCAFile}, log)
		if err != nil {
			return s, fmt.Errorf("tls: %w", err)
		}
	}
	s.clients, err = loadClients(cfg, log)
	if err != nil {
		return s, err
	}
	if mechanisms := cfg.ClientMechanisms(); mechanisms != nil {
		s.sasl = &auth.Server{Mechanisms: mechanisms}
		if s.clients.Users != nil {
			s.sasl.Users = s.clients.Users.Credentials
		}
		if host, _, _ := net.SplitHostPort(cfg.Listen); cfg.TLS == nil && !sock.IsLoopback(host) {
			log.Warn("clients authenticate over a network without encryption; set tls")
		}
	}
	s.upstream, err = upstreamCredentials("upstream", cfg.Upstream, log)
	if err == nil && cfg.Upstream.Standby != nil {
		s.standby, err = upstreamCredentials("upstream.standby", cfg.Upstream.Standby.Upstream, log)
	}
	return s, err
}

// loadClients refuses to let several principals act under one credential, unless the configuration says that this is meant.
func loadClients(cfg *config.Config, log *slog.Logger) (clients principal.Clients, err error) {
	u, server := &cfg.Upstream, cmp.Or(cfg.SASL, &config.ServerSASL{})
	hasCredential := presentsCredential(u) || u.Standby != nil && presentsCredential(&u.Standby.Upstream)
	clients.SoleUser = hasCredential && !u.PerPrincipal() && !u.SharedCredential
	const several = "who would all act under the sidecar's one credential for the cluster: " + principal.ShareOrNot
	if clients.SoleUser && cfg.SASL == nil && cfg.TLS != nil && cfg.TLS.ClientCAFile != "" {
		return clients, errors.New("tls.client_ca_file admits any number of principals, " + several)
	}
	if server.UsersFile != "" {
		clients.Users, err = auth.UsersFile(server.UsersFile, log)
		if err != nil {
			return clients, fmt.Errorf("sasl.users_file: %w", err)
		}
		if n := len(clients.Users.Passwords()); clients.SoleUser && n > 1 {
			return clients, fmt.Errorf("sasl.users_file admits %d principals, %s", n, several)
		}
	}
	tokens := cmp.Or(server.OAuth, &config.TokenCheck{})
	clients.Claim = cmp.Or(tokens.PrincipalClaim, "sub")
	if tokens.Issuer != "" {
		clients.Issuer, err = auth.NewIssuer(tokens.Issuer, tokens.KeysURL, tokens.CAFile, log)
		if err != nil {
			return clients, fmt.Errorf("sasl.oauth: %w", err)
		}
	}
	return clients, nil
}

// upstreamCredentials reads what it takes to reach a cluster. key names its section.
func upstreamCredentials(key string, cfg config.Upstream, log *slog.Logger) (c principal.Credentials, err error) {
	if t := cfg.TLS; t != nil {
		c.TLS, err = auth.NewClientTLS(auth.TLSFiles{CertFile: t.CertFile, KeyFile: t.KeyFile, CAFile: t.CAFile}, t.ServerName, log)
		if err != nil {
			return c, fmt.Errorf("%s.tls: %w", key, err)
		}
	}
	c.AsClient, c.PasswordMechanism, c.Configured = cfg.AsClient(), auth.Plain, map[string]sasl.Mechanism{}
	exposed := c.AsClient
	if l := cfg.SASL; l != nil && (l.Mechanism == auth.ScramSHA256 || l.Mechanism == auth.ScramSHA512) {
		c.PasswordMechanism = l.Mechanism
	}
	if l := cfg.OwnSASL(); l != nil {
		c.Own, err = auth.NewMechanism(loginOf(l), log)
		if err != nil {
			return c, fmt.Errorf("%s.sasl: %w", key, err)
		}
		exposed = exposed || revealsSecret(l)
	}
	for name, l := range cfg.Credentials {
		c.Configured[name], err = auth.NewMechanism(loginOf(&l), log)
		if err != nil {
			return c, fmt.Errorf("%s.credentials.%s: %w", key, name, err)
		}
		exposed = exposed || revealsSecret(&l)
	}
	if cfg.TLS == nil && exposed {
		log.Warn("the password or token goes to the cluster without encryption; set " + key + ".tls")
	}
	return c, nil
}

func presentsCredential(u *config.Upstream) bool {
	return u.SASL != nil || u.TLS != nil && u.TLS.CertFile != ""
}

func revealsSecret(l *config.UpstreamSASL) bool {
	return l.Mechanism == auth.Plain || l.Mechanism == auth.OAuthBearer || l.Mechanism == auth.AWSMSKIAM
}

// reaching returns options with the sidecar's own credentials in them.
func (s *security) reaching(options upstream.Options) upstream.Options {
	options.TLS, options.SASL, options.PerPrincipal = s.upstream.TLS, s.upstream.Own, s.upstream.PerPrincipal()
	return options
}

func loginOf(l *config.UpstreamSASL) auth.Login {
	return auth.Login{
		Mechanism: l.Mechanism, Username: l.Username, Password: string(l.Password), PasswordFile: l.PasswordFile,
		TokenFile: l.TokenFile, OAuth: (*auth.OAuthClient)(l.OAuth), Extensions: l.Extensions,
		AWS: (*auth.AWSLogin)(l.AWS), Kerberos: (*auth.KerberosLogin)(l.Kerberos),
	}
}
