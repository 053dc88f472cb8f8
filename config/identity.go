package config

import (
	"slices"

	y "github.com/weirmq/weir/internal/yamlfile"
)

// TokenCheck says how clients' OAuth tokens are read.
type TokenCheck struct {
	Issuer         string // "": a new token cannot be checked without the cluster
	KeysURL        string // "": as the issuer's OpenID configuration says
	CAFile         string
	PrincipalClaim string // "": sub
}

func (t *TokenCheck) keys() y.Value {
	return y.Object(
		y.Key("issuer", "The tokens' iss claim. Its keys are remembered, to check new tokens while the cluster is away.", y.String(&t.Issuer)),
		y.Key("jwks_url", "Where its keys are. Default: as its OpenID configuration says.", y.Secret(&t.KeysURL, parseIssuerURL)),
		y.Key("ca_file", "The authorities that sign its certificate. Default: the system's.", y.Path(&t.CAFile)),
		y.Key("principal_claim", "The claim that the brokers take for a token's principal. Default sub.", y.String(&t.PrincipalClaim)),
	)
}

// AsClient reports whether the sidecar authenticates to the cluster as each client did to it.
func (u *Upstream) AsClient() bool { return u.SASL != nil && u.SASL.AsClient }

// PerPrincipal reports whether the cluster sees each principal apart.
func (u *Upstream) PerPrincipal() bool { return u.AsClient() || len(u.Credentials) > 0 }

// OwnSASL returns the sidecar's own credential, or nil. as_client needs none.
func (u *Upstream) OwnSASL() *UpstreamSASL {
	if u.SASL == nil || !u.SASL.isCredential() {
		return nil
	}
	return u.SASL
}

// isCredential is false where as_client stands with a mechanism alone.
func (s *UpstreamSASL) isCredential() bool {
	givesAny := s.Username != "" || s.Password != "" || s.PasswordFile != "" || s.TokenFile != "" || s.OAuth != nil
	return !s.AsClient || givesAny || s.Extensions != nil || s.AWS != nil || s.Kerberos != nil || s.Mechanism == awsMSKIAM || s.Mechanism == gssapi
}

// ClientMechanisms returns the SASL mechanisms that clients are offered, if any.
func (c *Config) ClientMechanisms() []string {
	hasUsers := c.SASL != nil && c.SASL.UsersFile != ""
	switch {
	case c.SASL != nil && len(c.SASL.Mechanisms) > 0:
		return c.SASL.Mechanisms
	case c.Upstream.AsClient() && hasUsers:
		return append(passwordMechanisms(), oauthBearer)
	case c.Upstream.AsClient():
		return []string{"PLAIN", oauthBearer}
	case hasUsers:
		return passwordMechanisms()
	}
	return nil
}

// checkIdentity finds the settings under which some client, or all, would have nothing to reach the cluster with.
func (c *Config) checkIdentity(problems *y.Problems) {
	u := &c.Upstream
	fail := func(key, text string) { problems.Errorf(c.places.Of(key), "%s: %s", key, text) }
	if _, unnamed := u.Credentials[""]; unnamed {
		fail("upstream.credentials", "a principal's name is empty")
	}
	if u.SharedCredential && u.PerPrincipal() {
		fail("upstream.shared_credential", "with as_client or credentials no client acts under the sidecar's credential; remove one or the other")
	}
	if len(u.Credentials) > 0 && !c.authenticatesClients() {
		fail("upstream.credentials", "no client has a principal; set sasl, tls.client_ca_file or upstream.sasl.as_client")
	}
	s := c.SASL
	if s == nil {
		return
	}
	offersSCRAM := slices.Contains(s.Mechanisms, "SCRAM-SHA-256") || slices.Contains(s.Mechanisms, "SCRAM-SHA-512")
	switch {
	case s.UsersFile == "" && !u.AsClient():
		fail("sasl", "users_file is missing; only with upstream.sasl.as_client can the cluster check clients instead")
	case s.UsersFile == "" && offersSCRAM:
		fail("sasl.mechanisms", "SCRAM does not reveal a client's password, so its users must be in sasl.users_file")
	case !u.AsClient() && (s.OAuth != nil || slices.Contains(s.Mechanisms, oauthBearer)):
		fail("sasl", "clients' tokens are checked by the cluster, which takes upstream.sasl.as_client")
	}
	switch t := s.OAuth; {
	case t == nil:
	case t.Issuer == "" && (t.KeysURL != "" || t.CAFile != ""):
		fail("sasl.oauth", "jwks_url and ca_file are an issuer's; set issuer to the tokens' iss claim")
	case t.Issuer != "" && t.KeysURL == "" && !isSafeURL(t.Issuer):
		fail("sasl.oauth.issuer", "is not an https URL at which its keys could be found; set jwks_url")
	}
}

func (c *Config) authenticatesClients() bool {
	return len(c.ClientMechanisms()) > 0 || c.TLS != nil && c.TLS.ClientCAFile != ""
}
