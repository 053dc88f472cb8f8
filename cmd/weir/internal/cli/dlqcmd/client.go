package dlqcmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/proxy"
)

// withClient runs a command's work on the sidecars or the store that the flags name.
func (f *dlqFlags) withClient(cmd *cobra.Command, use proxy.DLQUse, work func(*dlq.Client) error) error {
	client, err := f.openClient(cmd, use)
	if err != nil {
		return err
	}
	defer client.Close()
	err = work(client)
	switch {
	case cmd.Context().Err() != nil:
		return errInterrupted
	case errors.Is(err, dlq.ErrUnauthenticated):
		return fmt.Errorf("%w; give it with --token-file or in WEIR_ADMIN_TOKEN", err)
	}
	return err
}

// hasResult reports whether a call's result is worth printing. The error of a sidecar that failed follows it.
func hasResult(err error) bool { return err == nil || errors.As(err, new(*dlq.PartialError)) }

var errInterrupted = errors.New("interrupted; nothing is lost, and the command can be run again")

func (f *dlqFlags) openClient(cmd *cobra.Command, use proxy.DLQUse) (*dlq.Client, error) {
	if !cmd.Flags().Changed("config") {
		return f.admin.DLQClient()
	}
	if cmd.Flags().Changed("admin") {
		return nil, ui.Usagef("give --admin for a running sidecar or --config for a stopped one, not both")
	}
	load := config.LoadWithoutUpstream
	if use != proxy.StoreOnly {
		load = config.Load
	}
	cfg, err := load(f.config)
	if err != nil {
		return nil, ui.UsageError{Err: err}
	}
	if level := cmd.Flag("log-level"); !level.Changed {
		_ = level.Value.Set("error") // the command reports for itself
	}
	log, err := ui.NewLogger(cmd)
	if err != nil {
		return nil, err
	}
	client, err := proxy.OpenDLQ(cmd.Context(), cfg, proxy.DLQOptions{Use: use, Name: f.config, Actor: adminflag.UserName(), Logger: log})
	if errors.Is(err, fsutil.ErrInUse) {
		err = fmt.Errorf("this sidecar is running, so use --admin %s instead of --config", cfg.Admin)
	}
	if errors.As(err, new(*proxy.ConfigError)) {
		err = ui.UsageError{Err: err}
	}
	return client, err
}
