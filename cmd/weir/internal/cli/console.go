package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/proxy"
)

func consoleCommand() *cobra.Command {
	var options proxy.ConsoleOptions
	var serving config.TLS
	var reaching config.UpstreamTLS
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve one console for a whole fleet of sidecars",
		Long: "Serve one console for a whole fleet of sidecars. The token that you sign in with goes to each of them,\n" +
			"so their roles and masks hold. Beyond loopback the console needs tokens of its own.",
		Example: "  weir console --admin 127.0.0.1:9644,127.0.0.1:9744",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Logger, err = ui.NewLogger(cmd)
			if err != nil {
				return err
			}
			scheme := "http"
			if serving != (config.TLS{}) {
				options.Access.TLS, scheme = &serving, "https"
			}
			if reaching != (config.UpstreamTLS{}) {
				options.SidecarTLS = &reaching
			}
			console, err := proxy.StartConsole(options)
			if errors.As(err, new(*proxy.ConfigError)) {
				return ui.UsageError{Err: err}
			} else if err != nil {
				return err
			}
			defer console.Close()
			fmt.Fprintf(cmd.OutOrStdout(), "The fleet's console is at %s://%s/\n", scheme, console.Addr())
			<-cmd.Context().Done()
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&options.Sidecars, "admin", []string{config.Default().Admin}, "admin `addresses` of the sidecars: host:port, https://host:port or dns:NAME:PORT")
	flags.StringVar(&reaching.CAFile, "admin-ca-file", "", "`file` with the authority that signed the sidecars' certificates")
	flags.StringVar(&reaching.CertFile, "admin-cert-file", "", "`file` with a client certificate for the sidecars")
	flags.StringVar(&reaching.KeyFile, "admin-key-file", "", "`file` with that certificate's key")
	flags.StringVar(&reaching.ServerName, "admin-server-name", "", "`name` that the sidecars' certificates bear (default: each address's host or NAME)")
	flags.StringVar(&options.SidecarTokenFile, "sidecar-token-file", "", "`file` with a token that goes to the sidecars instead of each person's own")
	flags.DurationVar(&options.Timeout, "timeout", proxy.DefaultConsoleTimeout, "how long a page waits for a sidecar")
	flags.StringVar(&options.Listen, "listen", proxy.DefaultConsoleListen, "`address` of the console, /healthz and /readyz")
	flags.StringVar(&options.Access.UsersFile, "users-file", "", "`file` with a line name:role:token for each person")
	flags.StringVar(&options.Access.OperatorTokenFile, "operator-token-file", "", "`file` with a token that may also replay, purge and mend")
	flags.StringVar(&options.Access.ReadTokenFile, "read-token-file", "", "`file` with a token that may only read")
	flags.StringVar(&serving.CertFile, "tls-cert-file", "", "`file` with the console's certificate, to serve HTTPS")
	flags.StringVar(&serving.KeyFile, "tls-key-file", "", "`file` with that certificate's key")
	flags.StringVar(&serving.ClientCAFile, "tls-client-ca-file", "", "`file` with the authority whose certificates browsers must present")
	return cmd
}
