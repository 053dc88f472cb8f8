package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/app"
	"github.com/weirmq/weir/internal/cli/ui"
)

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
			return runSidecar(cmd, func(ctx context.Context, log *slog.Logger) error { return app.RunSidecar(ctx, cfg, log) })
		},
	}
	cmd.Flags().StringVar(&path, "config", "proxy.yaml", "the configuration file")
	return cmd
}

// runSidecar gives run a context that tells SIGINT from SIGTERM.
func runSidecar(cmd *cobra.Command, run func(context.Context, *slog.Logger) error) error {
	log, err := ui.NewLogger(cmd)
	if err != nil {
		return err
	}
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
				cancel(app.ErrInterrupted)
			}
			cancel(nil)
		case <-ctx.Done():
		}
	}()
	if err = run(ctx, log); errors.As(err, new(*app.ConfigError)) {
		return ui.UsageError{Err: err}
	}
	return err
}
