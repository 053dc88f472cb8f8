package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/httpapi"
)

const (
	failoverPoll = 200 * time.Millisecond
	// followPatience is how long the command waits for the fleet after a decision, and endPatience for a switch that was interrupted.
	followPatience = 5 * time.Second
	endPatience    = 20 * time.Second
)

func failoverCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "failover", Short: "Move a fleet of sidecars between its primary and its standby cluster"}
	var admin adminflag.Flags
	admin.Register(cmd)
	cmd.AddCommand(failoverStatusCommand(&admin), failoverToCommand(&admin), failoverReleaseCommand(&admin))
	return cmd
}

type failoverOptions struct {
	httpapi.FailoverRequest
	yes, asJSON bool
}

func failoverToCommand(admin *adminflag.Flags) *cobra.Command {
	var options failoverOptions
	cmd := &cobra.Command{
		Use:   "to standby|primary",
		Short: "Check a cluster, and move every sidecar to it",
		Long: "Check a cluster, and move every sidecar to it with one decision, through any one of them.\n" +
			"While both clusters respond, the sidecars spool until the mirror has caught up. If it does not, or on Ctrl-C, nothing moves.",
		Example:   "  weir failover to standby --dry-run\n  weir failover to standby\n  weir failover to primary --yes --skip-topic 'logs.*'",
		ValidArgs: []string{"standby", "primary"},
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || !slices.Contains(cmd.ValidArgs, args[0]) {
				return errors.New("say where to: standby or primary")
			}
			return nil
		},
		RunE: admin.WithClient(func(cmd *cobra.Command, client *httpapi.Client, args []string) error {
			options.To = args[0]
			err := failOver(cmd, client, options)
			if refusal, ok := errors.AsType[*httpapi.Error](err); ok && refusal.Status == http.StatusBadRequest {
				return ui.UsageError{Err: err}
			}
			return err
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.DryRun, "dry-run", false, "only check the cluster and the mirror; exit with status 1 if a check fails")
	flags.BoolVar(&options.NoWait, "no-wait", false, "do not wait for the mirror to catch up")
	flags.BoolVar(&options.yes, "yes", false, "do not ask for confirmation")
	flags.BoolVar(&options.Force, "force", false, "go on although a check fails, or a sidecar does not respond")
	flags.DurationVar(&options.Timeout, "timeout", httpapi.DefaultFailoverTimeout, "how long to wait for the mirror before the sidecars spool, and again while they do")
	flags.StringArrayVar(&options.SkipTopics, "skip-topic", nil, "a `pattern` of topics that are neither checked nor waited for; may be repeated")
	flags.BoolVar(&options.asJSON, "json", false, "print the findings and the decision as JSON")
	return cmd
}

func failOver(cmd *cobra.Command, client *httpapi.Client, options failoverOptions) error {
	var shown []httpapi.Finding
	if options.DryRun || !options.yes {
		request := options.FailoverRequest
		request.DryRun = true
		var preview httpapi.FailoverResult
		if err := client.Post(cmd.Context(), httpapi.FailoverPath, request.Query(), nil, &preview); err != nil {
			return err
		}
		if options.DryRun || preview.Decision.Active == options.To {
			return errors.Join(printFailover(cmd, options, preview), failedChecks(preview.Findings, options.Force))
		}
		if err := confirmFailover(cmd, options, preview); err != nil {
			return err
		}
		// What was agreed to must not turn into something else.
		options.After, options.NoWait, shown = &preview.Decision.Number, !preview.Planned, preview.Findings
		options.OnlyPlanned = preview.Planned
	}

	result, err := conductFailover(cmd, client, options.FailoverRequest)
	if cmd.Context().Err() != nil {
		return explainInterruption(cmd, client, options.To)
	}
	if err != nil && !errors.As(err, new(*httpapi.Error)) {
		return fmt.Errorf("%w\nIf a switch had begun, 'weir failover status' at any sidecar shows whether it was decided; its pause ends by itself", err)
	}
	if err != nil {
		return err
	}
	if shown != nil && !options.asJSON {
		result.Findings = slices.DeleteFunc(result.Findings, func(f httpapi.Finding) bool { return f.Verdict == httpapi.Fine || slices.Contains(shown, f) })
	}
	if err := printFailover(cmd, options, result); err != nil || options.asJSON || !result.Moved {
		return err
	}
	status, err := pollFailover(cmd.Context(), client, followPatience, func(s httpapi.FailoverStatus) bool {
		return !slices.ContainsFunc(s.Sidecars, func(sidecar httpapi.FleetSidecar) bool { return sidecar.State == httpapi.NotFollowed })
	})
	if err != nil {
		cmd.PrintErrf("The switch is decided, but the sidecars cannot be listed: %s\n", ui.Printable(err.Error()))
		return nil
	}
	return printFleet(cmd.OutOrStdout(), status)
}

func failedChecks(findings []httpapi.Finding, force bool) error {
	if force || !slices.ContainsFunc(findings, func(f httpapi.Finding) bool { return f.Verdict == httpapi.Failure }) {
		return nil
	}
	return errors.New("a check failed, and nothing was moved; --force goes on all the same")
}

func confirmFailover(cmd *cobra.Command, options failoverOptions, preview httpapi.FailoverResult) error {
	if err := errors.Join(printFindings(cmd.ErrOrStderr(), preview.Findings), failedChecks(preview.Findings, options.Force)); err != nil {
		return err
	}
	how := "at once, without what the mirror has not copied"
	if preview.Planned {
		how = "once the mirror has caught up"
	}
	return ui.Confirm(cmd, fmt.Sprintf("Move every sidecar to the %s, %s?", options.To, how))
}

// conductFailover shows the switch's steps, at most one a second, while it waits for the response.
func conductFailover(cmd *cobra.Command, client *httpapi.Client, request httpapi.FailoverRequest) (result httpapi.FailoverResult, err error) {
	ctx, stop := context.WithCancel(cmd.Context())
	var showing sync.WaitGroup
	defer showing.Wait()
	defer stop()
	showing.Go(func() {
		for last := ""; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
			var status httpapi.FailoverStatus
			if client.Get(ctx, httpapi.FailoverPath, nil, &status) == nil && status.Switching != nil && status.Switching.Step != last {
				last = status.Switching.Step
				cmd.PrintErrln(ui.Printable(last))
			}
		}
	})
	err = client.Post(ctx, httpapi.FailoverPath, request.Query(), nil, &result)
	return result, err
}

// explainInterruption finds out whether the decision was made all the same.
func explainInterruption(cmd *cobra.Command, client *httpapi.Client, to string) error {
	status, err := pollFailover(context.WithoutCancel(cmd.Context()), client, endPatience, func(s httpapi.FailoverStatus) bool { return s.Switching == nil })
	switch {
	case err != nil || status.Switching != nil:
		return errors.New("interrupted; 'weir failover status' shows whether the switch was decided")
	case status.Decision.Active == to:
		return fmt.Errorf("interrupted too late: decision %d has made the %s active", status.Decision.Number, to)
	}
	return fmt.Errorf("interrupted; nothing was moved, and the sidecars write to the %s", status.Decision.Active)
}

// pollFailover returns the first status that is done, or the last one.
func pollFailover(ctx context.Context, client *httpapi.Client, patience time.Duration, done func(httpapi.FailoverStatus) bool) (httpapi.FailoverStatus, error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(failoverPoll) {
		status, err := getFailoverStatus(ctx, client)
		if err != nil || done(status) || time.Now().After(deadline) {
			return status, err
		}
	}
}

func printFailover(cmd *cobra.Command, options failoverOptions, result httpapi.FailoverResult) error {
	out := cmd.OutOrStdout()
	if options.asJSON {
		return ui.PrintJSON(out, result)
	}
	if err := printFindings(out, result.Findings); err != nil {
		return err
	}
	outcome := fmt.Sprintf("This was a dry run, and the %s stays active.", result.Decision.Active)
	switch {
	case result.Moved:
		outcome = fmt.Sprintf("Decision %d has made the %s active.", result.Decision.Number, options.To)
	case result.Decision.Active == options.To:
		outcome = fmt.Sprintf("The %s is active already.", options.To)
	}
	_, err := fmt.Fprintln(out, ui.Printable(outcome))
	return err
}
