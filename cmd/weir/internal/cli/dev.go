package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dev"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/proxy"
)

type devFlags struct {
	config, listen, admin, dataDir string
	brokers                        int
	brokerPorts                    []int
	noSidecar                      bool
}

func devCommand() *cobra.Command {
	var f devFlags
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run brokers and a sidecar in one process",
		Long: "Run brokers and a sidecar in one process. It needs no file: a built-in rule covers every topic,\n" +
			"unless --config names policies. Records and ports are kept in the data folder across restarts.",
		Example: "  weir dev\n  weir dev --listen 127.0.0.1:9093 --admin 127.0.0.1:9645 --brokers 1\n  weir dev --config proxy.yaml\n" +
			"  weir dev --no-sidecar --broker-ports 19092,19093,19094",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.brokers < 1 || f.brokers > dev.MaxBrokers {
				return ui.Usagef("--brokers must be from 1 to %d", dev.MaxBrokers)
			}
			if !cmd.Flags().Changed("brokers") {
				f.brokers = 0 // as many as the folder has
			}
			cfg, err := f.load(cmd)
			if err != nil {
				return ui.UsageError{Err: err}
			}
			return runSidecar(cmd, func(ctx context.Context, options proxy.Options) error {
				stack, err := dev.Start(ctx, dev.Options{
					Config: cfg, Brokers: f.brokers, BrokerPorts: f.brokerPorts, NoSidecar: f.noSidecar,
					Logger: options.Logger, Reload: options.Reload, Release: options.Release, Commit: options.Commit,
				})
				if err != nil {
					return err
				}
				if awaitEnd(ctx, stack.Done()) {
					return stack.Shutdown()
				}
				return stack.Close()
			})
		},
	}
	flags, defaults := cmd.Flags(), config.Default()
	flags.StringVar(&f.config, "config", "", "a sidecar's configuration; its upstream section is not used")
	flags.IntVar(&f.brokers, "brokers", 3, "number of brokers")
	flags.IntSliceVar(&f.brokerPorts, "broker-ports", nil, "a port on 127.0.0.1 for each broker (default: free ones)")
	flags.BoolVar(&f.noSidecar, "no-sidecar", false, "leave the sidecar out; the first broker then has --listen, unless --broker-ports is given")
	flags.StringVar(&f.listen, "listen", defaults.Listen, "bootstrap address for clients")
	flags.StringVar(&f.admin, "admin", defaults.Admin, "address of the admin API and console")
	flags.StringVar(&f.dataDir, "data-dir", "", "data folder (default: data/dev, or data/dev-PORT with another --listen port)")
	cmd.MarkFlagsMutuallyExclusive("no-sidecar", "config")
	cmd.AddCommand(devOutageCommand(), devFaultCommand())
	return cmd
}

// load lets flags that were given win over the file.
func (f *devFlags) load(cmd *cobra.Command) (cfg *config.Config, err error) {
	cfg = config.Default()
	if f.config != "" {
		cfg, err = config.LoadWithoutUpstream(f.config)
		if err != nil {
			return nil, err
		}
	}
	for name, setting := range map[string]*string{"listen": &cfg.Listen, "admin": &cfg.Admin} {
		if flag := cmd.Flag(name); flag.Changed {
			*setting = flag.Value.String()
			if _, _, err := yamlfile.SplitAddress(*setting); err != nil {
				return nil, fmt.Errorf("--%s %w", name, err)
			}
		}
	}
	_, port, _ := yamlfile.SplitAddress(cfg.Listen)
	if f.noSidecar && len(f.brokerPorts) > 0 {
		if cmd.Flags().Changed("listen") {
			return nil, errors.New("with --no-sidecar, --listen and --broker-ports both give the first broker's port; keep one")
		}
		port = uint16(f.brokerPorts[0])
	}
	_, usualPort, _ := yamlfile.SplitAddress(config.Default().Listen)
	switch {
	case f.dataDir != "":
		cfg.DataDir = f.dataDir
	case f.config != "":
	case port == usualPort:
		cfg.DataDir = filepath.Join("data", "dev")
	default:
		cfg.DataDir = filepath.Join("data", fmt.Sprint("dev-", port))
	}
	return cfg, errors.Join(cfg.CheckExposure(), cfg.CheckAdminExposure())
}

func devOutageCommand() *cobra.Command {
	var (
		target adminflag.Flags
		wait   bool
	)
	cmd := &cobra.Command{
		Use:   "outage DURATION",
		Short: "Stop the brokers of a running weir dev for a while",
		Long: "Stop the brokers of a running weir dev. The command returns once they are down, and they come\n" +
			"back by themselves. Asking again during an outage replaces its end.",
		Example: "  weir dev outage 30s\n  weir dev outage 10s --wait && weir dlq drain",
		Args:    cobra.ExactArgs(1),
		RunE: target.WithClient(func(cmd *cobra.Command, client *httpapi.Client, args []string) error {
			duration, err := time.ParseDuration(args[0])
			if err != nil || duration <= 0 || duration > dev.MaxOutage {
				return ui.Usagef("%q is not a duration above zero and up to 24h, such as 30s", args[0])
			}
			var outage dev.Outage
			err = client.Post(cmd.Context(), dev.OutagePath, url.Values{"duration": {duration.String()}}, nil, &outage)
			if err != nil {
				return explainDevError(err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "The brokers are down for %v, until %s.\n", duration, outage.Until.Local().Format(time.TimeOnly))
			if !wait {
				return nil
			}
			if err := awaitOutageEnd(cmd.Context(), client); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "The brokers are back.")
			return nil
		}),
	}
	target.Register(cmd)
	cmd.Flags().BoolVar(&wait, "wait", false, "return only when the brokers serve again")
	return cmd
}

func awaitOutageEnd(ctx context.Context, client *httpapi.Client) error {
	for {
		var outage dev.Outage
		if err := client.Get(ctx, dev.OutagePath, nil, &outage); err != nil || outage.Until.IsZero() {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
