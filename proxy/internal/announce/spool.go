package announce

import (
	"context"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// A spool is a team's backlog for one topic, across partitions and the sidecars that share the
// store. While it lasts it has a note, spool/<entry ID>, so that its end is announced after a restart too.
const (
	spoolPrefix = "spool/"
	maxSpools   = 100_000
)

type spoolKey struct {
	Team  string `json:"team"`
	Topic string `json:"topic"`
}

// spool is guarded by Announcer.mu.
type spool struct {
	id        string
	announced bool // its notes are in the store
	commits   int  // in progress
	touched   bool // by a commit, since endSpools began to look at the store
}

func isSpooled(k store.GroupKey) bool {
	return k.State == store.Outbox && (k.Reason == store.ReasonSpooled || k.Reason == store.ReasonInDoubt || k.Reason == store.ReasonUnchecked)
}

// joinSpool adds the notice of a spool's start to each commit until one succeeds. All write the same keys.
func (a *Announcer) joinSpool(m *store.Meta, rule *policy.Rule, to *Announcements) {
	if rule == nil || rule.Notify == nil || rule.OnExhausted != policy.Spool {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	key := spoolKey{m.Team, m.Partition.Topic}
	sp := a.spools[key]
	if sp == nil {
		sp = &spool{id: store.NewEntryID(time.Now()).String()}
		a.spools[key] = sp
	}
	if slices.Contains(to.spools, sp) {
		return
	}
	sp.commits++
	to.spools = append(to.spools, sp)
	if !sp.announced {
		started := Event{Kind: kindSpoolStarted, Topic: key.Topic, Time: time.Now().UTC(), Error: briefError(m)}
		to.Notices = append(to.Notices, newNote(spoolPrefix+sp.id, key), newNote(queueOf(rule)+sp.id, []Event{started}))
	}
}

// leaveSpools ends what joinSpool began, once the outcome of the commit is known.
func (a *Announcer) leaveSpools(spools []*spool, committed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, sp := range spools {
		sp.commits--
		sp.announced = sp.announced || committed
		sp.touched = true
	}
}

// endSpools announces the spools that have drained, and learns of those that it did not start.
func (a *Announcer) endSpools(ctx context.Context) error {
	a.mu.Lock()
	for _, sp := range a.spools {
		sp.touched = false
	}
	a.mu.Unlock()
	markers, err := a.store.Notes(ctx, spoolPrefix, "", maxSpools)
	if err != nil {
		return err
	}
	backlogged := map[spoolKey]bool{}
	if len(markers) > 0 {
		groups, err := a.store.Groups(ctx)
		if err != nil {
			return err
		}
		for _, g := range groups {
			if isSpooled(g.GroupKey) {
				backlogged[spoolKey{g.Team, g.Topic}] = true
			}
		}
	}
	notes, err := a.reconcileSpools(markers, backlogged)
	if len(notes) == 0 {
		return err
	}
	return a.store.Commit(ctx, &store.Tx{Notes: notes})
}

// reconcileSpools makes the spools in memory match the store, and returns the notes that end those which have drained.
func (a *Announcer) reconcileSpools(markers []store.Note, backlogged map[spoolKey]bool) (notes []store.Note, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for key, sp := range a.spools {
		if sp.commits == 0 && !sp.touched && !backlogged[key] {
			delete(a.spools, key)
		}
	}
	ended := map[spoolKey]bool{}
	for _, marker := range markers {
		key, err := store.DecodeNote[spoolKey](marker)
		if err != nil {
			return nil, err
		}
		if a.spools[key] != nil {
			continue
		} else if backlogged[key] {
			a.spools[key] = &spool{announced: true}
			continue
		}
		notes = append(notes, store.Note{Key: marker.Key})
		if !ended[key] {
			rule := a.options.Policies.Load().TeamRule(key.Team, key.Topic)
			notes = append(notes, Notes(rule, Event{Kind: kindSpoolEnded, Topic: key.Topic, Time: time.Now().UTC()})...)
			ended[key] = true
		}
	}
	return notes, nil
}
