// Package dlqcmd holds `weir dlq`, which works on the stores of a fleet of sidecars as if they were one.
package dlqcmd

import (
	"context"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/proxy"
)

// dlqFlags are the flags of `weir dlq` and of every command under it.
type dlqFlags struct {
	admin  adminflag.Flags
	config string
	json   bool

	// The filter, for the commands that take one.
	lists     map[string]*[]string
	singles   map[string]*string
	keyBase64 string
}

// Command returns `weir dlq`.
func Command() *cobra.Command {
	f := &dlqFlags{
		lists:   map[string]*[]string{"topic": {}, "team": {}, "principal": {}, "reason": {}, "state": {}, "header": {}, "where": {}},
		singles: map[string]*string{"key": new(""), "since": new(""), "until": new("")},
	}
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "See, mend, replay and purge the records that sidecars hold",
		Long: `See, mend, replay and purge the records that sidecars hold.

A record is pending while it is stored and not yet delivered. In the outbox it is
delivered by itself; as a dead letter it waits for you. Give --admin several
addresses for one view of a fleet, or --config for a sidecar that is not running.`,
		Example: `  weir dlq stats
  weir dlq list --topic 'payments.*' --since 2h
  weir dlq replay --reason exhausted --rate 500
  weir dlq stats --admin pod-1:9644,pod-2:9644 --token-file token`,
	}
	f.admin.Register(cmd)
	cmd.PersistentFlags().StringVar(&f.config, "config", "", "work on the store of the sidecar with this proxy.yaml `file`, which is not running")
	cmd.PersistentFlags().BoolVar(&f.json, "json", false, "print JSON, one object a line")
	cmd.AddCommand(f.statsCommand(), f.listCommand(), f.showCommand(), f.auditCommand(), f.exportCommand(), f.importCommand(),
		f.replayCommand(), f.verifyCommand(), f.purgeCommand(), f.drainCommand())
	return cmd
}

// withFilter adds the filter's flags to cmd.
func (f *dlqFlags) withFilter(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringArrayVar(f.lists["topic"], "topic", nil, "only these `topics`: names or globs, with commas between them")
	flags.StringArrayVar(f.lists["team"], "team", nil, "only these `teams`")
	flags.StringArrayVar(f.lists["principal"], "principal", nil, "only records of this `principal`; repeat it for several")
	flags.StringArrayVar(f.lists["reason"], "reason", nil, "only these `reasons`: "+strings.Join(dlq.Reasons(), ", "))
	flags.StringArrayVar(f.lists["state"], "state", nil, "only these `states`: dead, outbox, delayed (the default is these three), replayed, or for export and verify delivered")
	flags.StringVar(f.singles["key"], "key", "", "only records with exactly this `key`")
	flags.StringVar(&f.keyBase64, "key-base64", "", "like --key, for a binary `key`")
	flags.StringArrayVar(f.lists["header"], "header", nil, "only records with this header, as `NAME=VALUE`; repeat it for several")
	flags.StringArrayVar(f.lists["where"], "where", nil, "only records with this field, as `FIELD=VALUE` such as customer.id=7; repeat it for several")
	flags.StringVar(f.singles["since"], "since", "", "only records stored at or after this `time`, or age: 2026-03-01T14:00Z, 90m, 2d")
	flags.StringVar(f.singles["until"], "until", "", "only records stored before this `time`, or age")
	cmd.MarkFlagsMutuallyExclusive("key", "key-base64")
	for name, complete := range map[string]cobra.CompletionFunc{
		"reason": cobra.FixedCompletions(dlq.Reasons(), cobra.ShellCompDirectiveNoFileComp),
		"state":  cobra.FixedCompletions(append(dlq.States(), dlq.StateDelivered), cobra.ShellCompDirectiveNoFileComp),
		"topic":  f.completeRows(func(row dlq.StatsRow) string { return row.Topic }),
		"team":   f.completeRows(func(row dlq.StatsRow) string { return row.Team }),
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, complete) // the flags exist
	}
	return cmd
}

// filter reads the filter's flags, and IDs.
func (f *dlqFlags) filter(cmd *cobra.Command, ids []string) (dlq.Filter, error) {
	given := url.Values{"id": ids}
	for name, list := range f.lists {
		given[name] = *list
	}
	for name, value := range f.singles {
		if cmd.Flags().Changed(name) {
			given.Set(name, *value)
		}
	}
	if cmd.Flags().Changed("key-base64") {
		key, err := base64.StdEncoding.DecodeString(f.keyBase64)
		if err != nil {
			return dlq.Filter{}, ui.Usagef("--key-base64: %w", err)
		}
		given.Set("key", string(key))
	}
	filter, err := dlq.ParseFilter(given, time.Now())
	if err != nil {
		return filter, ui.UsageError{Err: err}
	}
	return filter, nil
}

// completion offers what suggest finds in the fleet, but never keeps a shell waiting.
func (f *dlqFlags) completion(suggest func(context.Context, *dlq.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		cmd.SetContext(ctx)
		_ = f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error {
			offers = suggest(ctx, client)
			return nil
		})
		offers = slices.DeleteFunc(offers, func(offer string) bool { return !strings.HasPrefix(offer, typed) || ui.Printable(offer) != offer })
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

func (f *dlqFlags) completeRows(field func(dlq.StatsRow) string) cobra.CompletionFunc {
	return f.completion(func(ctx context.Context, client *dlq.Client) (offers []string) {
		stats, _ := client.Stats(ctx, dlq.Filter{}) // a shell has no place for errors
		for _, row := range stats.Rows {
			offers = append(offers, field(row))
		}
		slices.Sort(offers)
		return slices.Compact(offers)
	})
}

func (f *dlqFlags) completeIDs() cobra.CompletionFunc {
	return f.completion(func(ctx context.Context, client *dlq.Client) (offers []string) {
		const maxOffers = 200
		for record, err := range client.List(ctx, dlq.Filter{}, dlq.ListOptions{PageSize: maxOffers}) {
			if err == nil {
				offers = append(offers, record.ID.String())
			}
			if len(offers) == maxOffers {
				break
			}
		}
		return offers
	})
}
