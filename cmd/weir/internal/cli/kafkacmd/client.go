package kafkacmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/proxy"
)

// clusterFlags are the flags of every command that speaks Kafka's protocol.
type clusterFlags struct {
	bootstrap []string
	clientID  string
	timeout   time.Duration

	useTLS bool
	tls    auth.TLSFiles
	login  auth.Login

	upstreamOf string // a proxy.yaml
	given      func(flag string) bool
}

// register adds the flags to cmd and to the commands under it.
func (f *clusterFlags) register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	f.given = flags.Changed
	flags.StringSliceVar(&f.bootstrap, "bootstrap", []string{"127.0.0.1:9092"}, "address of a sidecar or broker")
	flags.StringVar(&f.clientID, "client-id", "weir-cli", "client ID to present")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Second, "how long to wait for the cluster")
	flags.BoolVar(&f.useTLS, "tls", false, "connect with TLS; the three flags for its files imply it")
	flags.StringVar(&f.tls.CAFile, "ca-file", "", "`file` with the authority that signed the servers' certificates (default: the system's)")
	flags.StringVar(&f.tls.CertFile, "cert-file", "", "`file` with a client certificate")
	flags.StringVar(&f.tls.KeyFile, "key-file", "", "`file` with that certificate's key")
	flags.StringVar(&f.login.Username, "user", "", "authenticate with SASL under this `name`")
	flags.StringVar(&f.login.PasswordFile, "password-file", "", "`file` with the user's password (default: $WEIR_PASSWORD)")
	flags.StringVar(&f.login.Mechanism, "mechanism", "", "SASL mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or AWS_MSK_IAM (default: SCRAM-SHA-256)")
	flags.StringVar(&f.upstreamOf, "upstream-of", "", "go straight to the cluster of this proxy.yaml `file`, with its TLS and its SASL of any mechanism")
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

// asSidecar reaches the cluster as the sidecar with the configuration in --upstream-of does.
func (f *clusterFlags) asSidecar() ([]kgo.Opt, error) {
	for _, name := range []string{"bootstrap", "tls", "ca-file", "cert-file", "key-file", "user", "password-file", "mechanism"} {
		if f.given(name) {
			return nil, fmt.Errorf("--upstream-of gives the addresses, TLS and SASL; leave out --%s", name)
		}
	}
	cfg, err := config.Load(f.upstreamOf)
	if err != nil {
		return nil, err
	}
	cluster, err := proxy.CheckCredentials(cfg)
	if err != nil {
		return nil, err
	}
	if cluster.PerPrincipal && cluster.SASL == nil {
		return nil, fmt.Errorf("the sidecar of %s has no credential of its own; use --bootstrap and --user", f.upstreamOf)
	}
	f.bootstrap = cluster.Seeds // for messages
	options := []kgo.Opt{kgo.SeedBrokers(cluster.Seeds...)}
	if cluster.TLS != nil {
		options = append(options, kgo.DialTLSConfig(cluster.TLS.Config("")))
	}
	if cluster.SASL != nil {
		options = append(options, kgo.SASL(cluster.SASL))
	}
	return options, nil
}

func (f *clusterFlags) security() (options []kgo.Opt, err error) {
	if f.upstreamOf != "" {
		return f.asSidecar()
	}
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
	switch {
	case login.Mechanism == auth.OAuthBearer || login.Mechanism == auth.GSSAPI:
		return nil, fmt.Errorf("%s takes its settings from a proxy.yaml; name that with --upstream-of", login.Mechanism)
	case login.Mechanism == auth.AWSMSKIAM:
		if login.Username+login.PasswordFile != "" {
			return nil, errors.New("AWS_MSK_IAM takes its credentials from the AWS SDK's chain; leave out --user and --password-file")
		}
	case login.Username == "" || login.Password+login.PasswordFile == "":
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
