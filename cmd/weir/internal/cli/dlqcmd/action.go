package dlqcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

// action is a replay or a purge: it shows what it would do, asks, and then reports as it goes.
type action struct {
	*dlqFlags
	all, yes, dryRun bool

	verb, past string
	use        proxy.DLQUse
	prepare    func(context.Context, *dlq.Client, dlq.Filter) (*dlq.Operation, error)
}

func (a *action) register(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.all, "all", false, "every pending record")
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask first")
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "say what would happen, and change nothing")
	cmd.ValidArgsFunction = a.completeIDs()
	return a.withFilter(cmd)
}

func (a *action) chosen(cmd *cobra.Command, ids []string) (dlq.Filter, error) {
	filter, err := a.filter(cmd, ids)
	filter.All = a.all
	if err == nil && !a.all && !filter.Narrows() {
		err = ui.Usagef("say what to %s: a filter such as --topic, IDs, or --all", a.verb)
	} else if err == nil && a.all && len(ids) > 0 {
		err = ui.Usagef("give IDs or --all, not both")
	}
	return filter, err
}

func (a *action) perform(cmd *cobra.Command, filter dlq.Filter) error {
	use := a.use
	if a.dryRun && use == proxy.Delivering {
		use = proxy.Planning
	}
	return a.withClient(cmd, use, func(client *dlq.Client) error {
		op, err := a.prepare(cmd.Context(), client, filter)
		if !hasResult(err) {
			return err
		}
		chosen := op.Stats.Total.Records
		if missing := int64(len(filter.IDs)) - chosen; missing > 0 && err == nil {
			cmd.PrintErrf("warning: %d of the IDs name no pending record that matches\n", missing)
		}
		view := newProgressView(cmd.ErrOrStderr(), chosen)
		view.warn(op.Stats.Warnings)
		switch {
		case a.dryRun && chosen == 0:
			return errors.Join(a.summarize(cmd, dlq.Progress{}, true, ""), err)
		case !a.dryRun && (a.yes || chosen == 0):
			return a.run(cmd, op, view)
		case !a.dryRun && !ui.IsTerminalInput(cmd):
			return errors.Join(ui.Usagef("there is no terminal to ask on; add --yes to %s %s, or --dry-run to see them", a.verb, ui.CountOf(chosen, "record")), err)
		}
		return a.preview(cmd, op, view)
	})
}

// preview shows the plan. Unless this is a dry run, it then asks, and runs.
func (a *action) preview(cmd *cobra.Command, op *dlq.Operation, view *progressView) error {
	plan, failures := op.Plan(cmd.Context())
	if plan.Total == 0 && failures != nil {
		return failures
	}
	table := cmd.OutOrStdout()
	if a.json {
		table = cmd.ErrOrStderr()
	}
	if err := printStats(table, op.Stats); err != nil {
		return err
	}
	view.warn(plan.Warnings)
	if a.dryRun {
		return errors.Join(a.summarize(cmd, plan, false, "would "+a.verb+" "+ui.CountOf(plan.Done, "record")), failures)
	}
	if plan.Done == 0 {
		return a.run(cmd, op, view) // nothing will change, and the summary says why
	}
	if partial, ok := errors.AsType[*dlq.PartialError](failures); ok {
		for _, failed := range partial.Failed {
			cmd.PrintErrf("warning: %s is left out: %s\n", failed.Sidecar, ui.Printable(failed.Err.Error()))
		}
	}
	cmd.PrintErr(describeCauses(plan))
	if err := ui.Confirm(cmd, capitalized(a.verb)+" "+ui.CountOf(plan.Done, "record")+"?"); err != nil {
		return err
	}
	return a.run(cmd, op, view)
}

func (a *action) run(cmd *cobra.Command, op *dlq.Operation, view *progressView) error {
	result, failures := op.Run(cmd.Context(), view.update)
	view.erase()
	empty := op.Stats.Total.Records == 0 && result.Done+result.Left == 0
	err := a.summarize(cmd, result, empty, a.past+" "+ui.CountOf(result.Done, "record")+" in "+view.elapsed())
	if err == nil && result.Left > 0 {
		err = fmt.Errorf("%s left pending", ui.CountOf(result.Left, "record"))
	}
	return errors.Join(err, failures)
}

func (a *action) summarize(cmd *cobra.Command, result dlq.Progress, empty bool, sentence string) (err error) {
	switch {
	case a.json:
		return jsonl.Write(cmd.OutOrStdout(), result)
	case empty:
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Nothing to %s.\n", a.verb)
	default:
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s.\n%s", capitalized(sentence), describeCauses(result))
	}
	return err
}

func describeCauses(p dlq.Progress) string {
	var out strings.Builder
	if p.Purged > 0 {
		out.WriteString("Purged meanwhile: " + ui.CountOf(p.Purged, "record") + "\n")
	}
	for _, c := range p.Causes {
		topic := ""
		if c.Topic != "" {
			topic = " of " + c.Topic
		}
		out.WriteString(ui.Printable(fmt.Sprintf("Left pending: %s%s, %s", ui.CountOf(c.Records, "record"), topic, c.Why)) + "\n")
	}
	for _, id := range p.Remaining {
		out.WriteString("  " + id.String() + "\n")
	}
	if more := p.Left - int64(len(p.Remaining)); more > 0 && len(p.Remaining) > 0 {
		fmt.Fprintf(&out, "  and %d more, which 'weir dlq list' shows\n", more)
	}
	return out.String()
}

func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }
