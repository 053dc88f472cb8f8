package kafkacmd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/kafka/auth"
)

// clusterFlags are the flags of every command that speaks Kafka's protocol.
type clusterFlags struct {
	bootstrap []string
	clientID  string
	timeout   time.Duration

	useTLS bool
	tls    auth.TLSFiles
	login  auth.Login
}

// register adds the flags to cmd and to the commands under it.
func (f *clusterFlags) register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVar(&f.bootstrap, "bootstrap", []string{"127.0.0.1:9092"}, "address of a sidecar or broker")
	flags.StringVar(&f.clientID, "client-id", "weir-cli", "client ID to present")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Second, "how long to wait for the cluster")
	flags.BoolVar(&f.useTLS, "tls", false, "connect with TLS; the three flags for its files imply it")
	flags.StringVar(&f.tls.CAFile, "ca-file", "", "`file` with the authority that signed the servers' certificates (default: the system's)")
	flags.StringVar(&f.tls.CertFile, "cert-file", "", "`file` with a client certificate")
	flags.StringVar(&f.tls.KeyFile, "key-file", "", "`file` with that certificate's key")
	flags.StringVar(&f.login.Username, "user", "", "authenticate with SASL under this `name`")
	flags.StringVar(&f.login.PasswordFile, "password-file", "", "`file` with the user's password (default: $WEIR_PASSWORD)")
	flags.StringVar(&f.login.Mechanism, "mechanism", "", "SASL mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 (default: SCRAM-SHA-256)")
}

func (f *clusterFlags) client(options ...kgo.Opt) (*kgo.Client, error) {
	base := []kgo.Opt{kgo.SeedBrokers(f.bootstrap...), kgo.ClientID(f.clientID), kgo.RetryTimeout(f.timeout)}
	security, err := f.security()
	if err != nil {
		return nil, ui.UsageError{Err: err}
	}
	client, err := kgo.NewClient(slices.Concat(base, security, options)...)
	if err != nil {
		return nil, ui.UsageError{Err: err}
	}
	return client, nil
}

func (f *clusterFlags) security() (options []kgo.Opt, err error) {
	if f.useTLS || f.tls != (auth.TLSFiles{}) {
		secure, err := auth.NewClientTLS(f.tls, "", nil)
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(secure.Config(""))) // kgo fills in each broker's host
	}
	login := f.login
	if login.Mechanism+login.Username+login.PasswordFile == "" {
		return options, nil
	}
	login.Mechanism, login.Password = strings.ToUpper(cmp.Or(login.Mechanism, auth.ScramSHA256)), os.Getenv("WEIR_PASSWORD")
	if login.Username == "" || login.Password+login.PasswordFile == "" {
		return nil, errors.New("authenticating takes --user, and --password-file or the variable WEIR_PASSWORD")
	}
	mechanism, err := auth.NewMechanism(login, nil)
	return append(options, kgo.SASL(mechanism)), err
}

// withAdmin makes a command's RunE from a function that needs an admin client for at most --timeout.
func (f *clusterFlags) withAdmin(run func(ctx context.Context, admin *kadm.Client, out io.Writer, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := f.client()
		if err != nil {
			return err
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
		defer cancel()
		return run(ctx, kadm.NewClient(client), cmd.OutOrStdout(), args)
	}
}
