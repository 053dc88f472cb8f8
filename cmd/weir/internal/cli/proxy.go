package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/proxy"
)

const defaultConfigFile = "proxy.yaml"

func proxyCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Run the sidecar in front of a cluster",
		Long: "Run the sidecar. SIGHUP reloads the policies. After SIGTERM it serves its clients for up to\n" +
			"shutdown_grace; after SIGINT it does not wait for them. Either way it then delivers what it can.",
		Example: "  weir proxy --config proxy.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return ui.UsageError{Err: err}
			}
			return runSidecar(cmd, func(ctx context.Context, options proxy.Options) error {
				sidecar, err := proxy.Start(ctx, cfg, options)
				if err != nil {
					return err
				}
				if awaitEnd(ctx, nil) {
					sidecar.Shutdown()
				}
				sidecar.Close()
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&path, "config", defaultConfigFile, "the configuration file")
	return cmd
}

// errInterrupted, as the cause of a run's end, skips the grace period: somebody is waiting at a terminal.
var errInterrupted = errors.New("interrupted")

// awaitEnd waits until a sidecar that has started is to stop, and reports whether its clients get their grace period.
func awaitEnd(ctx context.Context, failed <-chan struct{}) (graceful bool) {
	// Most of the heap is what starting left behind, and a sidecar that stays idle would keep that for minutes.
	debug.FreeOSMemory()
	select {
	case <-ctx.Done():
		return !errors.Is(context.Cause(ctx), errInterrupted)
	case <-failed:
		return false
	}
}

// runSidecar gives run a context that tells SIGINT from SIGTERM.
func runSidecar(cmd *cobra.Command, run func(context.Context, proxy.Options) error) error {
	log, err := ui.NewLogger(cmd)
	if err != nil {
		return err
	}
	paceCollector()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if cmd.Context().Err() != nil { // a signal came before this
		return nil
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(cmd.Context()))
	defer cancel(nil)
	go func() {
		defer signal.Stop(signals)
		select {
		case received := <-signals:
			if received == os.Interrupt {
				cancel(errInterrupted)
			}
			cancel(nil)
		case <-ctx.Done():
		}
	}()
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	release, revision := releaseAndCommit()
	err = run(ctx, proxy.Options{Logger: log, Reload: hangUps, Release: release, Commit: revision})
	switch {
	case errors.As(err, new(*proxy.ConfigError)):
		return ui.UsageError{Err: err}
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, errInterrupted)): // a signal ended the start
		return nil
	}
	return err
}
