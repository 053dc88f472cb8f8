package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/weirmq/weir/internal/sock"
	y "github.com/weirmq/weir/internal/yamlfile"
)

// TLS is what the sidecar presents to clients.
type TLS struct {
	CertFile, KeyFile string
	ClientCAFile      string // if set, clients must present a certificate that it signed
}

// ServerSASL says how clients authenticate.
type ServerSASL struct {
	Mechanisms []string // none: see Config.ClientMechanisms
	UsersFile  string
	OAuth      *TokenCheck
}

// UpstreamTLS is TLS to the cluster.
type UpstreamTLS struct {
	CAFile            string // "": the system's roots
	CertFile, KeyFile string // "": no client certificate
	ServerName        string // "": the host that is dialled
}

// UpstreamSASL says how the sidecar authenticates to the cluster.
type UpstreamSASL struct {
	Mechanism    string
	AsClient     bool
	Username     string
	Password     Secret
	PasswordFile string
	TokenFile    string
	OAuth        *OAuth
	Extensions   map[string]string
	AWS          *AWS
	Kerberos     *Kerberos
}

// OAuth is OAuth 2's client credentials grant.
type OAuth struct {
	TokenURL         string
	ClientID         string
	ClientSecretFile string
	Scopes           []string
	Audience         string
	CAFile           string
}

// Limits bound what clients can make the sidecar hold.
type Limits struct {
	Connections      int
	BufferedBytes    int64
	HandshakeTimeout time.Duration
	IdleTimeout      time.Duration
}

const oauthBearer = "OAUTHBEARER"

func passwordMechanisms() []string { return []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} }

func (t *TLS) keys() y.Value {
	return y.Object(
		y.Key("cert_file", "The sidecar's certificate and its chain, as PEM.", y.Path(&t.CertFile)).Required(),
		y.Key("key_file", "Its key, as PEM.", y.Path(&t.KeyFile)).Required(),
		y.Key("client_ca_file", "Makes clients present a certificate that one of these authorities signed.", y.Path(&t.ClientCAFile)),
	)
}

func (s *ServerSASL) keys() y.Value {
	mechanism := func(m *string) y.Value { return y.Enum(m, append(passwordMechanisms(), oauthBearer)...) }
	return y.Object(
		y.Key("users_file", "A file of name:password lines. With upstream.sasl.as_client, only SCRAM needs it.", y.Path(&s.UsersFile)),
		y.Key("mechanisms", "The mechanisms offered. Default: all that can be checked.", y.Names(&s.Mechanisms, ",", mechanism).NotEmpty()),
		y.Key("oauth", "With upstream.sasl.as_client: how clients' tokens are read.", y.Optional(&s.OAuth, (*TokenCheck).keys)),
	)
}

func (t *UpstreamTLS) keys() y.Value {
	return y.Object(
		y.Key("ca_file", "The authorities that sign the brokers' certificates, as PEM. Default: the system's.", y.Path(&t.CAFile)),
		y.Key("cert_file", "The sidecar's certificate for mutual TLS, as PEM.", y.Path(&t.CertFile)),
		y.Key("key_file", "Its key, as PEM.", y.Path(&t.KeyFile)),
		y.Key("server_name", "The name that brokers' certificates must bear. Default: each broker's host.", y.OrOff(&t.ServerName, hostName(&t.ServerName))),
	).Then(func(y.Position) error {
		if (t.CertFile == "") != (t.KeyFile == "") {
			return errors.New("cert_file and key_file go together; set both or neither")
		}
		return nil
	})
}

func (s *UpstreamSASL) keys() y.Value {
	asClient := y.Key("as_client", "Authenticates for each client as that client did to the sidecar.", y.Bool(&s.AsClient))
	return y.Object(append(s.credentialFields(), asClient)...).Then(s.check)
}

func (s *UpstreamSASL) credentialKeys() y.Value {
	return y.Object(s.credentialFields()...).Then(s.check)
}

func (s *UpstreamSASL) credentialFields() []y.Field {
	return []y.Field{
		y.Key("mechanism", "The SASL mechanism.", y.Enum(&s.Mechanism, append(passwordMechanisms(), oauthBearer, awsMSKIAM, gssapi)...)).Required(),
		y.Key("username", "For PLAIN and SCRAM.", y.String(&s.Username)),
		y.Key("password_file", "A file with the password, read again when it changes.", y.Path(&s.PasswordFile)),
		y.Key("password", "The password itself, such as ${KAFKA_PASSWORD}. Changing it takes a restart.",
			y.Secret(&s.Password, func(text string) (Secret, error) { return Secret(text), nil })),
		y.Key("token_file", "For OAUTHBEARER: a file with the token, read again when it changes.", y.Path(&s.TokenFile)),
		y.Key("oauth", "For OAUTHBEARER: where to get tokens with client credentials.", y.Optional(&s.OAuth, (*OAuth).keys)),
		y.Key("extensions", "For OAUTHBEARER: SASL extensions, such as {logicalCluster: lkc-1, identityPoolId: pool-1}.", saslExtensions(&s.Extensions)),
		y.Key("aws", "For AWS_MSK_IAM: a profile or a role. Default: the AWS SDK's credential chain as it is.", y.Optional(&s.AWS, (*AWS).keys)),
		y.Key("kerberos", "For GSSAPI: the principal and its keytab.", y.Optional(&s.Kerberos, (*Kerberos).keys)),
	}
}

func (o *OAuth) keys() y.Value {
	return y.Object(
		y.Key("token_url", "The token endpoint: https, or http on loopback.", y.Secret(&o.TokenURL, parseTokenURL)).Required(),
		y.Key("client_id", "The OAuth client's ID.", y.String(&o.ClientID)).Required(),
		y.Key("client_secret_file", "A file with its secret, read again when it changes.", y.Path(&o.ClientSecretFile)).Required(),
		y.Key("scopes", "The scopes to ask for.", y.OrOff(&o.Scopes, y.Names(&o.Scopes, ", ", y.String))),
		y.Key("audience", "The audience to ask for, which some token endpoints demand.", y.OrOff(&o.Audience, y.String(&o.Audience))),
		y.Key("ca_file", "The authorities that sign the endpoint's certificate. Default: the system's.", y.Path(&o.CAFile)),
	)
}

func (l *Limits) keys() y.Value {
	return y.Object(
		y.Key("connections", "Most client connections at a time. Default 4096.", y.Int(&l.Connections, 1, 1<<20)),
		y.Key("buffered_bytes", "Bytes of requests held in memory, past which the sidecar reads no more. Default 24MiB.", y.Size(&l.BufferedBytes, 1<<20, 1<<40)),
		y.Key("handshake_timeout", "Time for a client's TLS and SASL together. Default 10s.", y.Duration(&l.HandshakeTimeout, 100*time.Millisecond, time.Hour)),
		y.Key("idle_timeout", "Time without a request after which a connection is closed. Default 10m.", y.Duration(&l.IdleTimeout, time.Second, 30*24*time.Hour)),
	)
}

func isSafeURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http" && sock.IsLoopback(u.Hostname()))
}

func parseTokenURL(text string) (string, error) {
	if !isSafeURL(text) {
		return "", errors.New("is not an https URL; plain http would expose the secret, and is allowed only on loopback")
	}
	return text, nil
}

func parseIssuerURL(text string) (string, error) {
	if !isSafeURL(text) {
		return "", errors.New("is not an https URL; over plain http anybody could replace the keys, so that is allowed only on loopback")
	}
	return text, nil
}

var hostPattern = regexp.MustCompile(`^[\w.-]+$`)

func hostName(dst *string) y.Value {
	return y.Scalar(dst, y.Schema{Type: []string{"string"}}, func(text string) (string, error) {
		text = strings.Trim(text, "[]")
		if ip, err := netip.ParseAddr(text); ip.IsUnspecified() || (err != nil && !hostPattern.MatchString(text)) {
			return "", errors.New("is not a host name or IP address that others can reach; give it without a port")
		}
		return text, nil
	})
}

// CheckExposure refuses a Listen beyond loopback that would let anybody use the
// sidecar's credentials. Loading calls it; call it again after changing Listen.
func (c *Config) CheckExposure() error {
	host, _, err := y.SplitAddress(c.Listen)
	if err != nil || sock.IsLoopback(host) || c.authenticatesClients() || c.AllowUnauthenticated {
		return nil
	}
	return fmt.Errorf("listen: %s would let anyone on the network use the cluster as this sidecar; "+
		"set sasl or tls.client_ca_file, or accept that with allow_unauthenticated: true", c.Listen)
}

func (c *Config) checkSecurity(problems *y.Problems) {
	if err := c.CheckExposure(); err != nil {
		problems.Errorf(c.places.Of("listen"), "%v", err)
	}
}
