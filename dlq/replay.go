package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/internal/auth"
	"github.com/weirmq/weir/internal/store"
)

// DefaultReplayTimeout outlasts an election in Apache Kafka.
const DefaultReplayTimeout = 15 * time.Second

// ReplayOptions say how to replay.
type ReplayOptions struct {
	// ToTopic sends the records to another topic, each to its own partition's number modulo that topic's count.
	ToTopic string
	// ToSource lets records that a consumer failed on go back to their topic, where every group sees them again.
	ToSource       bool
	IncludeInDoubt bool
	Rate           float64 // records a second; 0: no limit
	// DryRun changes nothing. Done and Left then say what would be sent, and what would not.
	DryRun bool
	// Timeout is how long to wait while no record arrives. 0: DefaultReplayTimeout.
	Timeout time.Duration
}

// Query spells the options as the admin API reads them.
func (o *ReplayOptions) Query() url.Values {
	q := url.Values{}
	for name, set := range map[string]bool{"to_source": o.ToSource, "include_in_doubt": o.IncludeInDoubt, "dry_run": o.DryRun} {
		if set {
			q.Set(name, "true")
		}
	}
	if o.ToTopic != "" {
		q.Set("to_topic", o.ToTopic)
	}
	if o.Rate != 0 {
		q.Set("rate", strconv.FormatFloat(o.Rate, 'g', -1, 64))
	}
	if o.Timeout != 0 {
		q.Set("timeout", o.Timeout.String())
	}
	return q
}

// Check refuses options that contradict each other or the filter.
func (o *ReplayOptions) Check(f Filter) error {
	switch {
	case o.ToTopic != "" && o.ToSource:
		return badRequest("choose another topic or the source topic, not both")
	case !(o.Rate >= 0 && o.Rate <= 1e9) || o.Timeout < 0:
		return badRequest("the rate must be from 0 to 1e9 records a second, and the timeout not negative")
	case slices.Contains(f.States, stateNames[store.Replayed]):
		return badRequest("records that were replayed are history, and cannot be replayed again")
	}
	return nil
}

// holdsBack says why dead letters of this kind are not replayed, or "" if they are.
func (o *ReplayOptions) holdsBack(inDoubt, consumed bool) string {
	switch {
	case inDoubt && !o.IncludeInDoubt:
		return "in doubt: they may be in the topic already; look there, then purge them or use --include-in-doubt"
	case consumed && !o.ToSource && o.ToTopic == "":
		return "a consumer failed on them, and in their own topic every group would see them again; use --to-source or --to-topic"
	}
	return ""
}

// Replay moves the chosen dead letters to the outbox, a bounded number at a time, and returns when
// they and the chosen records that were in the outbox already are delivered, refused or stuck.
// If ctx ends first, what has been moved is still delivered, and the rest can be replayed later.
func (d *Desk) Replay(ctx context.Context, f Filter, options ReplayOptions, watch func(Progress)) (Progress, error) {
	if err := options.Check(f); err != nil {
		return Progress{}, err
	}
	if d.delivery == nil && !options.DryRun {
		return Progress{}, badRequest("nothing delivers from this store, so it cannot replay")
	}
	groups, err := d.chosenGroups(ctx, f)
	if err != nil || len(groups) == 0 && options.DryRun {
		return Progress{}, err
	}
	r := newReplayer(d, options, watch)
	plan, through := planReplay(groups, &options)
	if d.delivery == nil {
		plan.Warnings = []string{"the cluster was not asked whether these topics are compacted"}
		return plan, nil
	}
	if options.ToTopic != "" {
		asking, cancel := context.WithTimeout(ctx, r.options.Timeout)
		defer cancel()
		facts, err := d.delivery.Topic(asking, options.ToTopic)
		if err == nil && facts.Partitions < 1 {
			err = errors.New("it has no partitions yet")
		}
		if err != nil {
			return Progress{}, fmt.Errorf("cannot replay to topic %s: %w", options.ToTopic, err)
		}
		r.partitions = facts.Partitions
	}
	if plan.Warnings = d.replayWarnings(ctx, groups, &r.options); options.DryRun {
		return plan, nil
	}
	r.Total, r.Warnings = plan.Total, plan.Warnings
	r.report()
	request := f.Query()
	maps.Copy(request, options.Query())
	err = d.audited(ctx, "replay", request, func() (_ string, err error) {
		if f.Through = through; len(groups) > 0 {
			err = r.run(ctx, f)
		}
		return r.outcome("replayed"), err
	})
	return r.Progress, err
}

func planReplay(groups []store.Group, options *ReplayOptions) (plan Progress, through store.EntryID) {
	for _, g := range groups {
		plan.Total, through = plan.Total+g.Records, laterID(through, g.Last.Source())
		if why := options.holdsBack(g.InDoubt, g.Reason == store.ReasonPoison); why != "" && g.State == store.Dead {
			plan.leave(g.Topic, why, g.Records)
		} else {
			plan.Done += g.Records
		}
	}
	return plan, through
}

// replayWarnings asks the cluster which of the topics are compacted, but does not wait long for it.
func (d *Desk) replayWarnings(ctx context.Context, groups []store.Group, options *ReplayOptions) (warnings []string) {
	topics := map[string]bool{}
	for _, g := range groups {
		if g.State == store.Dead {
			topics[cmp.Or(options.ToTopic, g.Topic)] = true
		} else if options.ToTopic != "" {
			warnings = append(warnings, "records that are in the outbox already still go where they were going, not to "+options.ToTopic)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var mu sync.Mutex
	var askers errgroup.Group
	askers.SetLimit(8)
	for topic := range topics {
		askers.Go(func() error {
			facts, err := d.delivery.Topic(ctx, topic)
			mu.Lock()
			defer mu.Unlock()
			switch err := cmp.Or(err, facts.Unknown); {
			case errors.As(err, new(*kerr.Error)), auth.Refused(err):
				warnings = append(warnings, fmt.Sprintf(
					"cannot check whether topic %s is compacted, in which case an old record overwrites a newer one with the same key: %v", topic, err))
			case err != nil: // the same words for every topic and address, so that they are shown once
				warnings = append(warnings, fmt.Sprintf(
					"the cluster is not answering: a replay waits up to %s for it, and does not check for compacted topics", options.Timeout))
			case facts.Compacted:
				warnings = append(warnings, fmt.Sprintf("topic %s is compacted: an old record that is replayed overwrites a newer one with the same key", topic))
			}
			return nil
		})
	}
	_ = askers.Wait() // faults became warnings
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
