package proxy

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/sock"
)

// security holds a sidecar's credentials, for both of its sides. Each is nil unless configured.
type security struct {
	tls          *tls.Config
	sasl         *auth.Server
	upstreamTLS  *auth.ClientTLS
	upstreamSASL sasl.Mechanism
}

func loadSecurity(cfg *config.Config, log *slog.Logger) (s security, err error) {
	if t := cfg.TLS; t != nil {
		if s.tls, err = auth.ServerTLS(auth.TLSFiles{CertFile: t.CertFile, KeyFile: t.KeyFile, CAFile: t.ClientCAFile}, log); err != nil {
			return s, fmt.Errorf("tls: %w", err)
		}
	}
	if cfg.SASL != nil {
		users, err := auth.UsersFile(cfg.SASL.UsersFile, log)
		if err != nil {
			return s, fmt.Errorf("sasl.users_file: %w", err)
		}
		s.sasl = &auth.Server{Mechanisms: cfg.SASL.Mechanisms, Users: users.Credentials}
		if host, _, _ := net.SplitHostPort(cfg.Listen); cfg.TLS == nil && !sock.IsLoopback(host) {
			log.Warn("clients authenticate over a network without encryption; set tls")
		}
	}
	s.upstreamTLS, s.upstreamSASL, err = upstreamCredentials(cfg.Upstream, log)
	return s, err
}

// upstreamCredentials reads what it takes to reach the cluster. Either result is nil unless configured.
func upstreamCredentials(cfg config.Upstream, log *slog.Logger) (secure *auth.ClientTLS, mechanism sasl.Mechanism, err error) {
	if t := cfg.TLS; t != nil {
		if secure, err = auth.NewClientTLS(auth.TLSFiles{CertFile: t.CertFile, KeyFile: t.KeyFile, CAFile: t.CAFile}, t.ServerName, log); err != nil {
			return nil, nil, fmt.Errorf("upstream.tls: %w", err)
		}
	}
	if l := cfg.SASL; l != nil {
		mechanism, err = auth.NewMechanism(loginOf(l), log)
		if err != nil {
			return nil, nil, fmt.Errorf("upstream.sasl: %w", err)
		}
		if cfg.TLS == nil && (l.Mechanism == auth.Plain || l.Mechanism == auth.OAuthBearer || l.Mechanism == auth.AWSMSKIAM) {
			log.Warn("the password or token goes to the cluster without encryption; set upstream.tls")
		}
	}
	return secure, mechanism, nil
}

func loginOf(l *config.UpstreamSASL) auth.Login {
	return auth.Login{
		Mechanism: l.Mechanism, Username: l.Username, Password: string(l.Password), PasswordFile: l.PasswordFile,
		TokenFile: l.TokenFile, OAuth: (*auth.OAuthClient)(l.OAuth), Extensions: l.Extensions,
		AWS: (*auth.AWSLogin)(l.AWS), Kerberos: (*auth.KerberosLogin)(l.Kerberos),
	}
}
