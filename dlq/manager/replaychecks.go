package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
)

// dryRunPatience is how long a dry run waits for a cluster that does not respond.
const dryRunPatience = 3 * time.Second

// returnPatience is how long the sidecar may take to see that the cluster is back. Until then it repeats its last error.
const returnPatience = 2 * time.Second

// missingTopicPatience lets the brokers learn of a topic that has just been made. A deleted one must not hold up the others.
const missingTopicPatience = time.Second

// RecordCheck says which check of a rule a record fails.
type RecordCheck func(*wire.Record) error

// Rules returns the check that the policy in force makes on a team's or a client's records for a topic, or nil if it makes none.
type Rules func(team, client, topic string) RecordCheck

// verdict is what a replay does with one dead letter.
type verdict struct {
	finding // why it stays
	to      store.Partition
	// compacted says that the outbox must look for a newer value again.
	compacted bool
}

// replayChecks decides where each dead letter of one replay goes, or why it stays. A dry run and a replay share it.
type replayChecks struct {
	manager  *Manager
	guard    *ReplayGuard
	options  *dlq.ReplayOptions
	patience time.Duration

	topics     map[string]*replayTopic
	compacted  []string // the topics whose records go to a compacted one
	unreadable map[store.Partition]error
	// rules are those of one step, by team, client and topic, so that its records share their lookups of schemas.
	rules map[[3]string]RecordCheck
}

// replayTopic is a topic that records come from or go to.
type replayTopic struct {
	TopicFacts
	name   string
	err    error // why nothing is known of it
	counts partitionCounts

	sample    *keySample
	sampleErr error
}

func newReplayChecks(mgr *Manager, guard *ReplayGuard, options *dlq.ReplayOptions) *replayChecks {
	c := &replayChecks{
		manager: mgr, guard: guard, options: options, patience: options.Timeout,
		topics: map[string]*replayTopic{}, unreadable: map[store.Partition]error{},
	}
	if options.DryRun {
		c.patience = min(c.patience, dryRunPatience)
	}
	return c
}

func (c *replayChecks) target(m *store.Meta) *replayTopic {
	return c.topics[cmp.Or(c.options.ToTopic, m.Own().Topic)]
}

// learn describes those of the topics that are new to this replay.
func (c *replayChecks) learn(ctx context.Context, names []string) error {
	limited, cancel := context.WithTimeout(ctx, max(c.patience, dryRunPatience))
	defer cancel()
	missingUntil := time.Now().Add(missingTopicPatience)
	var requests errgroup.Group
	requests.SetLimit(16)
	for _, name := range names {
		if c.topics[name] != nil {
			continue
		}
		topic := &replayTopic{name: name}
		c.topics[name] = topic
		requests.Go(func() (err error) {
			topic.TopicFacts, topic.err = c.describe(limited, name, missingUntil)
			topic.counts, err = readPartitionCounts(ctx, c.manager.store, name)
			return err
		})
	}
	return cmp.Or(requests.Wait(), ctx.Err())
}

// describe waits for a cluster that is away, but only until missingUntil for a topic that the cluster does not have.
func (c *replayChecks) describe(ctx context.Context, name string, missingUntil time.Time) (facts TopicFacts, err error) {
	patience := c.patience
	if c.options.ToTopic != "" {
		patience = min(patience, returnPatience) // a name that is mistyped, or a source that is gone, is not worth more
	}
	var missing error
	err = retry(ctx, patience, func() (err error) {
		facts, err = c.guard.cluster.Topic(ctx, name)
		switch {
		case errors.Is(err, kerr.UnknownTopicOrPartition) && time.Now().After(missingUntil):
			missing = err
			return nil
		case err == nil && facts.Partitions < 1:
			return errors.New("it has no partitions yet")
		}
		return err
	})
	return facts, cmp.Or(err, missing)
}

// prepare learns the chosen dead letters' topics, and announces to the guard their keys for compacted ones.
func (c *replayChecks) prepare(ctx context.Context, dead dlq.Filter) error {
	groups, err := c.manager.store.Groups(ctx)
	if err != nil {
		return err
	}
	if insideGroups(dead) {
		groups, err = c.manager.chosenGroups(ctx, dead, nil)
	}
	var names []string
	for _, g := range groups {
		if matchesGroup(&dead, g.GroupKey) {
			names = append(names, g.Topic)
		}
	}
	if err := cmp.Or(err, c.learn(ctx, names)); err != nil {
		return err
	}
	slices.Sort(names)
	c.compacted = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !c.topics[cmp.Or(c.options.ToTopic, name)].Compacted })
	dead.Topics = c.compacted
	if len(dead.Topics) == 0 || c.options.OverwriteNewer {
		return nil
	}
	announced := map[store.Partition]bool{}
	return c.manager.walk(ctx, walk{filter: dead, withBatches: true}, func(step []*selection) error {
		_, keyed, err := c.route(ctx, step)
		for p, k := range keyed {
			if !announced[p] {
				c.guard.forget(p) // another sidecar may have replayed since it was read
				announced[p] = true
			}
			_ = c.guard.expect(ctx, p, k.records) // comparing them meets the same fault, and reports it
		}
		return err
	})
}

// keyedRecords are a step's records for one partition of a compacted topic, and their verdicts so far.
type keyedRecords struct {
	records  []keyedRecord
	verdicts []*verdict
}

// decide returns a verdict for each of a loaded step's chosen records, in the order of selection.indexes.
func (c *replayChecks) decide(ctx context.Context, step []*selection) (map[*selection][]verdict, error) {
	verdicts, keyed, err := c.route(ctx, step)
	if err != nil {
		return nil, err
	}
	for p, k := range keyed {
		var findings []finding
		if c.unreadable[p] == nil {
			c.unreadable[p] = retry(ctx, c.patience, func() (err error) {
				findings, err = c.guard.compare(ctx, p, k.records, false)
				return err
			})
		}
		for i, v := range k.verdicts {
			if err := c.unreadable[p]; err != nil {
				v.why = unreadableLog(err)
			} else {
				v.finding = findings[i]
			}
		}
	}
	return verdicts, ctx.Err()
}

// route makes every check but the one for newer values, and lists the records that need that one.
func (c *replayChecks) route(ctx context.Context, step []*selection) (map[*selection][]verdict, map[store.Partition]*keyedRecords, error) {
	var names []string
	for _, s := range step {
		names = append(names, s.Own().Topic)
	}
	if err := c.learn(ctx, names); err != nil {
		return nil, nil, err
	}
	c.rules = map[[3]string]RecordCheck{}
	verdicts, keyed := make(map[*selection][]verdict, len(step)), map[store.Partition]*keyedRecords{}
	for _, s := range step {
		s.decode()
		check, indexes := c.ruleCheck(&s.Meta), s.indexes()
		verdicts[s] = make([]verdict, len(indexes))
		for n, i := range indexes {
			v := &verdicts[s][n]
			*v = c.routeRecord(ctx, s, i, check)
			if !v.compacted || s.records[i].Key == nil {
				continue
			}
			k := cmp.Or(keyed[v.to], &keyedRecords{})
			k.records = append(k.records, newKeyedRecord(&s.Meta, i, &s.records[i], v.to))
			k.verdicts = append(k.verdicts, v)
			keyed[v.to] = k
		}
		s.records = nil
	}
	return verdicts, keyed, nil
}

func (c *replayChecks) ruleCheck(m *store.Meta) RecordCheck {
	if c.options.SkipChecks || m.Copy || c.manager.rules == nil {
		return nil
	}
	key := [3]string{m.Team, m.Client, c.target(m).name}
	if _, made := c.rules[key]; !made {
		c.rules[key] = c.manager.rules(key[0], key[1], key[2])
	}
	return c.rules[key]
}

func stays(why string) verdict { return verdict{finding: finding{why: why}} }

func (c *replayChecks) routeRecord(ctx context.Context, s *selection, index int, check RecordCheck) verdict {
	if why := holdsBack(c.options, &s.Meta); why != "" {
		return stays(why)
	}
	if c.target(&s.Meta).Unwritable {
		return stays("their principal may not write to the topic (TOPIC_AUTHORIZATION_FAILED); grant it Write")
	}
	if s.fault != nil {
		return c.routeUndecodable(&s.Meta, check)
	}
	record, target := &s.records[index], c.target(&s.Meta)
	if check != nil {
		if err := check(record); err != nil {
			return stays(stillInvalid(err))
		}
	}
	if target.err != nil {
		return stays(target.unreachable())
	}
	if target.Unknown != nil && record.Key != nil && !c.options.OverwriteNewer {
		return stays("the sidecar cannot read whether the topic is compacted (" + describeFailure(target.Unknown) +
			"); grant it DescribeConfigs, or use --overwrite-newer")
	}
	if why := target.timestampFault(record.Timestamp, time.Now()); why != "" && !c.options.NewTimestamp && !c.options.KeepTimestamp {
		return stays(why)
	}
	partition, why := c.place(ctx, &s.Meta, record.Key)
	if why != "" {
		return stays(why)
	}
	return verdict{to: store.Partition{Topic: target.name, Index: partition}, compacted: target.Compacted && !c.options.OverwriteNewer}
}

// routeUndecodable lets a batch whose records cannot be checked go only where they need no check.
func (c *replayChecks) routeUndecodable(m *store.Meta, check RecordCheck) verdict {
	target := c.target(m)
	samePlace := target.name == m.Own().Topic && m.Own().Index < target.Partitions
	switch {
	case check != nil:
		return stays(stillInvalid(errors.New("the batch cannot be decoded")))
	case target.err != nil:
		return stays(target.unreachable())
	case (target.Compacted || target.Unknown != nil) && !c.options.OverwriteNewer:
		return stays("the batch cannot be decoded to look for newer values of its keys" + overwriteHint)
	case !samePlace && target.Partitions > 1 && c.options.Partitioner != dlq.StoredPartitioner:
		return stays("the batch cannot be decoded to find its keys' partitions; --partitioner stored sends it by its partition's number")
	}
	return verdict{to: store.Partition{Topic: target.name, Index: m.Own().Index % target.Partitions}}
}

func stillInvalid(err error) string {
	if pending := schema.Pending(err); pending != nil {
		return fmt.Sprintf("they cannot be checked yet: %v; try again, or use --skip-checks", pending)
	}
	return fmt.Sprintf("they still break their rule: %v; mend them in the console or by export and import, or use --skip-checks", err)
}

func (t *replayTopic) unreachable() string {
	return "their topic cannot be checked: " + describeFailure(t.err)
}
