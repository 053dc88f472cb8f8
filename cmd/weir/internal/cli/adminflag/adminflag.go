// Package adminflag turns the flags that name a sidecar into clients of its admin API.
package adminflag

import (
	"cmp"
	"os"
	"os/user"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/auth"
)

// Flags are the flags of every command that calls a sidecar's admin API.
type Flags struct {
	Addresses []string
	tokenFile string
	tls       auth.TLSFiles
}

// Register adds the flags to cmd and to the commands under it. Variables give their defaults, as in an injected container.
func (f *Flags) Register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVar(&f.Addresses, "admin", strings.Split(cmp.Or(os.Getenv("WEIR_ADMIN"), config.Default().Admin), ","), "admin `address` of the sidecar: host:port, or https://host:port")
	flags.StringVar(&f.tokenFile, "token-file", os.Getenv("WEIR_ADMIN_TOKEN_FILE"), "`file` with the admin API's token (default: $WEIR_ADMIN_TOKEN)")
	flags.StringVar(&f.tls.CAFile, "admin-ca-file", os.Getenv("WEIR_ADMIN_CA_FILE"), "`file` with the authority that signed the admin API's certificate")
	flags.StringVar(&f.tls.CertFile, "admin-cert-file", os.Getenv("WEIR_ADMIN_CERT_FILE"), "`file` with a client certificate for the admin API")
	flags.StringVar(&f.tls.KeyFile, "admin-key-file", os.Getenv("WEIR_ADMIN_KEY_FILE"), "`file` with that certificate's key")
}

// Client is for a command that works on one sidecar.
func (f *Flags) Client() (*httpapi.Client, error) {
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	if len(options.Addresses) > 1 || strings.HasPrefix(options.Addresses[0], "dns:") {
		return nil, ui.Usagef("this command takes one --admin address")
	}
	client, err := httpapi.NewClient(strings.TrimSpace(options.Addresses[0]), httpapi.ClientOptions{Token: options.Token, User: options.User, TLS: httpapi.FixedTLS(options.TLS)})
	if err != nil {
		return nil, ui.Usagef("--admin: %w", err)
	}
	return client, nil
}

// WithClient makes the RunE of a command that works on one sidecar.
func (f *Flags) WithClient(run func(cmd *cobra.Command, client *httpapi.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := f.Client()
		if err != nil {
			return err
		}
		defer client.Close()
		return run(cmd, client, args)
	}
}

// Fleet is for a command that calls any number of sidecars by itself.
func (f *Flags) Fleet() (*httpapi.Fleet, error) {
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	fleet, err := httpapi.NewFleet(options.Addresses, httpapi.ClientOptions{Token: options.Token, User: options.User, TLS: httpapi.FixedTLS(options.TLS)})
	if err != nil {
		return nil, ui.Usagef("--admin: %w", err)
	}
	return fleet, nil
}

// DLQClient is for a command that works on the stores of any number of sidecars.
func (f *Flags) DLQClient() (*dlq.Client, error) {
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	client, err := dlq.NewClient(options)
	if err != nil {
		return nil, ui.Usagef("--admin: %w", err)
	}
	return client, nil
}

func (f *Flags) options() (dlq.ClientOptions, error) {
	options := dlq.ClientOptions{Addresses: f.Addresses, Token: strings.TrimSpace(os.Getenv("WEIR_ADMIN_TOKEN")), User: UserName()}
	if len(f.Addresses) == 0 || slices.Contains(f.Addresses, "") {
		return options, ui.Usagef("--admin has an empty address")
	}
	if f.tokenFile != "" {
		token, err := auth.Secret(f.tokenFile, nil)
		if err != nil {
			return options, ui.Usagef("--token-file: %w", err)
		}
		options.Token = strings.TrimSpace(token())
	}
	if f.tls != (auth.TLSFiles{}) {
		secure, err := auth.NewClientTLS(f.tls, "", nil)
		if err != nil {
			return options, ui.UsageError{Err: err}
		}
		options.TLS = secure.Config("") // each address's own host is verified
	}
	return options, nil
}

// UserName says who runs the command, for the audit log.
func UserName() string {
	name := "unknown"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return ui.Printable(name + "@" + host)
}
