package cli

import (
	"os"
	"os/user"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/admin"
	"github.com/weirmq/weir/internal/auth"
)

// adminFlags are the flags of every command that calls a sidecar's admin API.
type adminFlags struct {
	addresses []string
	tokenFile string
	tls       auth.TLSFiles
}

// register adds the flags to cmd and to the commands under it.
func (f *adminFlags) register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVar(&f.addresses, "admin", []string{config.Default().Admin}, "admin `address` of the sidecar: host:port, or https://host:port")
	flags.StringVar(&f.tokenFile, "token-file", "", "`file` with the admin API's token (default: $WEIR_ADMIN_TOKEN)")
	flags.StringVar(&f.tls.CAFile, "admin-ca-file", "", "`file` with the authority that signed the admin API's certificate")
	flags.StringVar(&f.tls.CertFile, "admin-cert-file", "", "`file` with a client certificate for the admin API")
	flags.StringVar(&f.tls.KeyFile, "admin-key-file", "", "`file` with that certificate's key")
}

// client is for a command that works on one sidecar.
func (f *adminFlags) client() (*admin.Client, error) {
	clients, err := f.clients()
	if err != nil {
		return nil, err
	}
	if len(clients) > 1 {
		return nil, usageErrorf("this command takes one --admin address")
	}
	return clients[0], nil
}

// clients returns one client for each of f.addresses.
func (f *adminFlags) clients() ([]*admin.Client, error) {
	if len(f.addresses) == 0 || slices.Contains(f.addresses, "") {
		return nil, usageErrorf("--admin has an empty address")
	}
	options := admin.ClientOptions{Token: strings.TrimSpace(os.Getenv("WEIR_ADMIN_TOKEN")), User: userName()}
	if f.tokenFile != "" {
		token, err := auth.Secret(f.tokenFile, nil)
		if err != nil {
			return nil, usageErrorf("--token-file: %w", err)
		}
		options.Token = strings.TrimSpace(token())
	}
	if f.tls != (auth.TLSFiles{}) {
		secure, err := auth.NewClientTLS(f.tls, "", nil)
		if err != nil {
			return nil, usageError{err}
		}
		options.TLS = secure.Config
	}
	clients := make([]*admin.Client, len(f.addresses))
	for i, address := range f.addresses {
		client, err := admin.NewClient(strings.TrimSpace(address), options)
		if err != nil {
			return nil, usageErrorf("--admin: %w", err)
		}
		clients[i] = client
	}
	return clients, nil
}

// userName says who runs the command, for the audit log.
func userName() string {
	name := "unknown"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return printable(name + "@" + host)
}
