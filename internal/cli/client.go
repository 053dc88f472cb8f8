package cli

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

// clusterFlags are the flags of every command that speaks Kafka's protocol.
type clusterFlags struct {
	bootstrap []string
	clientID  string
	timeout   time.Duration
}

// register adds the flags to cmd and to the commands under it.
func (f *clusterFlags) register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVar(&f.bootstrap, "bootstrap", []string{"127.0.0.1:9092"}, "address of a sidecar or broker")
	flags.StringVar(&f.clientID, "client-id", "weir-cli", "client ID to present")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Second, "how long to wait for the cluster")
}

func (f *clusterFlags) client(options ...kgo.Opt) (*kgo.Client, error) {
	base := []kgo.Opt{kgo.SeedBrokers(f.bootstrap...), kgo.ClientID(f.clientID), kgo.RetryTimeout(f.timeout)}
	client, err := kgo.NewClient(append(base, options...)...)
	if err != nil {
		return nil, usageError{err}
	}
	return client, nil
}
