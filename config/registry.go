package config

import (
	"errors"
	"net/url"
	"strings"

	y "github.com/weirmq/weir/internal/yamlfile"
)

// SchemaRegistry is a registry with Confluent's API.
type SchemaRegistry struct {
	URL          string
	Username     string
	PasswordFile string
	OAuth        *OAuth
	TLS          *UpstreamTLS // nil: the system's roots, if URL is https

	// Confluent Cloud needs these beside a bearer token.
	LogicalCluster, IdentityPool string
}

func (r *SchemaRegistry) keys() y.Value {
	return y.Object(
		y.Key("url", "The registry's http or https URL.", y.Secret(&r.URL, ParseRegistryURL)).Required(),
		y.Key("username", "For basic authentication.", y.String(&r.Username)),
		y.Key("password_file", "A file with its password, read again when it changes.", y.Path(&r.PasswordFile)),
		y.Key("oauth", "Where to get bearer tokens with client credentials.", y.Optional(&r.OAuth, (*OAuth).keys)),
		y.Key("logical_cluster", "With oauth, for Confluent Cloud: the registry's ID, such as lsrc-1.", y.String(&r.LogicalCluster)),
		y.Key("identity_pool", "With oauth, for Confluent Cloud: the identity pool's ID, such as pool-1.", y.String(&r.IdentityPool)),
		y.Key("tls", "For an https URL: other roots, or a client certificate.", y.Optional(&r.TLS, (*UpstreamTLS).keys)),
	).Then(func(y.Position) error { return r.check() })
}

func (r *SchemaRegistry) check() error {
	switch {
	case (r.Username == "") != (r.PasswordFile == ""):
		return errors.New("username and password_file go together; set both or neither")
	case r.Username != "" && r.OAuth != nil:
		return errors.New("it has both username and oauth; keep one")
	case r.OAuth == nil && r.LogicalCluster+r.IdentityPool != "":
		return errors.New("logical_cluster and identity_pool go with a bearer token; set oauth, or remove them")
	case r.TLS != nil && strings.HasPrefix(r.URL, "http:"):
		return errors.New("tls has no effect on an http URL; write https")
	}
	return nil
}

// Exposed reports whether the password or token would cross a network without encryption.
func (r *SchemaRegistry) Exposed() bool {
	return (r.Username != "" || r.OAuth != nil) && !isSafeURL(r.URL)
}

// ParseRegistryURL returns a registry's URL in one spelling. Its error does not repeat text.
func ParseRegistryURL(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.RawQuery+u.Fragment != "" || strings.Contains(text, ","):
		return "", errors.New("is not one http or https URL, such as https://registry:8081")
	case u.User != nil:
		return "", errors.New("holds a user's name; give that as schema_registry.username, with password_file")
	}
	return strings.TrimRight(u.String(), "/"), nil
}
