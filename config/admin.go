package config

import (
	"fmt"

	"github.com/weirmq/weir/internal/sock"
	y "github.com/weirmq/weir/internal/yamlfile"
)

// AdminAccess guards the admin API and the console. Without a token they must be on loopback.
type AdminAccess struct {
	OperatorTokenFile string
	ReadTokenFile     string
	UsersFile         string
	TLS               *TLS // nil: plain HTTP
}

func (c *Config) adminKeys() y.Value {
	a := &c.AdminAccess
	return y.Object(
		y.Key("listen", "The address. Default 127.0.0.1:9644.", y.Address(&c.Admin)),
		y.Key("operator_token_file", "A file with the token that may also replay, purge and import.", y.Path(&a.OperatorTokenFile)),
		y.Key("read_token_file", "A file with the token that may only read.", y.Path(&a.ReadTokenFile)),
		y.Key("users_file", "A file with a line name:role:token for each person or service. The roles are reader, operator and reporter.", y.Path(&a.UsersFile)),
		y.Key("tls", "Serves HTTPS.", y.Optional(&a.TLS, (*TLS).keys)),
	).Or(y.Address(&c.Admin))
}

// CheckAdminExposure refuses an Admin beyond loopback that has no token. Loading calls it; call it again after changing Admin.
func (c *Config) CheckAdminExposure() error {
	host, _, err := y.SplitAddress(c.Admin)
	if err != nil || sock.IsLoopback(host) || c.AdminAccess.OperatorTokenFile != "" || c.AdminAccess.ReadTokenFile != "" || c.AdminAccess.UsersFile != "" {
		return nil
	}
	return fmt.Errorf("admin: %s would let anyone on the network read and purge stored records; "+
		"write admin: {listen: '%s', operator_token_file: FILE}, or use metrics for a scraper and probes", c.Admin, c.Admin)
}

func (c *Config) checkAdmin(problems *y.Problems) {
	if err := c.CheckAdminExposure(); err != nil {
		problems.Errorf(c.places.Of("admin"), "%v", err)
	}
}
