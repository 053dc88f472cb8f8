package cli

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/broker"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

func brokerCommand() *cobra.Command {
	var (
		cfg             broker.Config
		peers, settings []string
		metrics         string
	)
	cmd := &cobra.Command{
		Use:   "broker",
		Short: "Run one broker of a cluster",
		Long: "Run one broker. Without --peers it stands alone. With them, the brokers listed vote in the controller,\n" +
			"and any other broker that is given the same list joins as an ordinary member.\n" +
			"SIGTERM hands leadership over to other brokers before stopping.",
		Example: "  weir broker --id 1 --listen 127.0.0.1:19092 --data-dir data/broker1\n" +
			"  weir broker --id 1 --listen 127.0.0.1:19092 --data-dir data/broker1 --peer-listen 127.0.0.1:19192 \\\n" +
			"    --peers 1=127.0.0.1:19192,2=127.0.0.1:19193,3=127.0.0.1:19194 --set log.retention.ms=86400000",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			for _, name := range []string{"id", "listen", "data-dir"} {
				if !cmd.Flags().Changed(name) {
					return ui.Usagef("--%s is missing (see 'weir broker --help')", name)
				}
			}
			cfg.Peers, err = parsePeers(peers)
			if err != nil {
				return err
			}
			cfg.Settings, err = parseBrokerSettings(settings)
			if err != nil {
				return err
			}
			cfg.Release, _ = releaseAndCommit()
			cfg.Logger, err = ui.NewLogger(cmd)
			if err != nil {
				return err
			}
			err = broker.Run(cmd.Context(), cfg, metrics)
			if errors.As(err, new(*broker.ConfigError)) {
				return ui.UsageError{Err: err}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.Int32Var(&cfg.ID, "id", 0, "this broker's ID, unique in the cluster (required)")
	flags.StringVar(&cfg.Listen, "listen", "", "host:port for clients (required)")
	flags.StringVar(&cfg.DataDir, "data-dir", "", "folder for logs and metadata (required)")
	flags.StringVar(&cfg.Advertise, "advertise", "", "host:port that clients are told to use (default: --listen)")
	flags.StringVar(&cfg.Rack, "rack", "", "rack or zone; a partition's replicas go to different ones")
	flags.StringVar(&cfg.PeerListen, "peer-listen", "", "host:port for other brokers")
	flags.StringSliceVar(&peers, "peers", nil, "the controller's voters as ID=HOST:PORT, each with its --peer-listen address")
	flags.StringArrayVar(&settings, "set", nil, "a broker setting as NAME=VALUE, under Kafka's name; may be repeated")
	flags.StringVar(&metrics, "metrics", "", "host:port for /metrics, /healthz and /readyz (default: none)")
	return cmd
}

func parsePeers(items []string) (map[int32]string, error) {
	peers := map[int32]string{}
	for _, item := range items {
		name, addr, found := strings.Cut(item, "=")
		id, err := strconv.ParseUint(strings.TrimSpace(name), 10, 31)
		if !found || err != nil {
			return nil, ui.Usagef("--peers has %q: write each voter as ID=HOST:PORT, such as 1=127.0.0.1:19192", item)
		}
		if _, twice := peers[int32(id)]; twice {
			return nil, ui.Usagef("--peers names broker %d twice", id)
		}
		peers[int32(id)] = strings.TrimSpace(addr)
	}
	return peers, nil
}

// parseBrokerSettings lets a later --set override an earlier one, as a later line of a properties file does.
func parseBrokerSettings(items []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, item := range items {
		name, value, found := strings.Cut(item, "=")
		if !found {
			return nil, ui.Usagef("--set has %q: write NAME=VALUE, such as num.partitions=3", item)
		}
		settings[strings.TrimSpace(name)] = value
	}
	return settings, nil
}
