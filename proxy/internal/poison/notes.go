package poison

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/announce"
)

// Counts are notes in the store:
//
//	poison/<hash of group>/group                  the group's round
//	poison/<hash of group>/<topic>/<partition>    a tally, while it is not empty
const (
	notePrefix = "poison/"
	notePage   = 1000
	// noteLife is how long a note that nobody changes is kept.
	noteLife = 7 * 24 * time.Hour
	// storeTimeout is the longest that a consumer waits for the store, and storePause how long it is then spared that.
	storeTimeout, storePause = 5 * time.Second, 10 * time.Second
)

// noteBody serves both kinds, and those of share_letters.go.
type noteBody struct {
	Written time.Time `json:"written"`
	Group   *round    `json:"group,omitempty"`

	Tally     *tally `json:"tally,omitempty"`
	Topic     string `json:"topic,omitempty"`
	Partition int32  `json:"partition,omitempty"`
	ClusterID string `json:"cluster_id,omitempty"`
	TopicID   []byte `json:"topic_id,omitempty"`

	LastDelivery bool   `json:"last_delivery,omitempty"`
	Entry        []byte `json:"entry,omitempty"`
}

func (n noteBody) under(key string) store.Note {
	n.Written = time.Now().UTC()
	encoded, err := store.NewNote(key, n)
	if err != nil {
		panic(err) // its types always encode
	}
	return encoded
}

func (n noteBody) scope() (scope store.Scope) {
	scope.ClusterID = n.ClusterID
	copy(scope.TopicID[:], n.TopicID)
	return scope
}

func (g *group) prefix() string {
	hash := sha256.Sum256([]byte(g.name))
	return fmt.Sprintf("%s%x/", notePrefix, hash[:12])
}

func (g *group) noteOfRound(r round) store.Note {
	return noteBody{Group: &r}.under(g.prefix() + "group")
}

func (g *group) noteOfTally(p *partition, t tally) store.Note {
	key := fmt.Sprintf("%s%s/%d", g.prefix(), p.Topic, p.Index)
	if t.empty() {
		return store.Note{Key: key}
	}
	return noteBody{Tally: &t, Topic: p.Topic, Partition: p.Index, ClusterID: p.scope.ClusterID, TopicID: p.scope.TopicID[:]}.under(key)
}

func (w *Watcher) eachNote(ctx context.Context, prefix string, visit func(key string, n noteBody)) error {
	for after := ""; ; {
		page, err := w.Store.Notes(ctx, prefix, after, notePage)
		for _, stored := range page {
			n, err := store.DecodeNote[noteBody](stored)
			if err != nil {
				return err
			}
			visit(stored.Key, n)
			after = stored.Key
		}
		if err != nil || len(page) < notePage {
			return err
		}
	}
}

// storedGroup holds a group's tallies as they were read.
type storedGroup map[store.Partition]noteBody

func (s storedGroup) tallyOf(p *partition) tally {
	if n, ok := s[p.Partition]; ok && n.scope() == p.scope {
		return *n.Tally
	}
	return tally{}
}

// load reads a group's notes, and takes over its round and, the first time, its tallies. It returns nil if it cannot.
func (w *Watcher) load(ctx context.Context, g *watched) storedGroup {
	if time.Now().Before(g.retryAt) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	stored := storedGroup{}
	err := w.eachNote(ctx, g.prefix(), func(_ string, n noteBody) {
		if n.Group != nil && n.Group.Round >= g.Round {
			g.round = *n.Group
		}
		if n.Tally != nil {
			stored[store.Partition{Topic: n.Topic, Index: n.Partition}] = n
		}
	})
	w.storeFailed(err)
	if err != nil {
		g.retryAt = time.Now().Add(storePause)
		return nil
	}
	for at, n := range stored {
		if !g.loaded {
			g.restore(g.partition(at, n.scope()), *n.Tally)
		}
	}
	g.loaded = true
	return stored
}

// save stores what has changed, and raises the alerts. What cannot be stored stays marked for the next time.
func (w *Watcher) save(ctx context.Context, g *watched) {
	var tx store.Tx
	for _, a := range g.alerts {
		tx.Notes = append(tx.Notes, w.raise(g.name, a)...)
	}
	g.alerts = nil
	if g.changed {
		tx.Notes = append(tx.Notes, g.noteOfRound(g.round))
	}
	var changed []*partition
	for _, p := range g.partitions {
		if p.changed {
			changed, tx.Notes = append(changed, p), append(tx.Notes, g.noteOfTally(p, p.tally))
		}
	}
	// Notes that could not be read are not overwritten: they may be a newer release's.
	if len(tx.Notes) == 0 || !g.loaded || time.Now().Before(g.retryAt) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := w.Store.Commit(ctx, &tx); err != nil {
		w.storeFailed(err)
		g.retryAt = time.Now().Add(storePause)
		return
	}
	g.changed = false
	for _, p := range changed {
		p.changed = false
	}
}

// raise logs and counts an alert, and returns what tells the rule's webhook.
func (w *Watcher) raise(group string, a alert) []store.Note {
	p := a.partition
	about := []any{"group", group, "topic", p.Topic, "partition", p.Index, "offset", a.offset, "team", p.rule.Team}
	switch a.kind {
	case alertStuck:
		w.log.Warn("a group keeps starting at one offset without a commit", append(about, "deliveries", p.rule.Consumer.MaxDeliveries, "looking_for_the_record", p.isolates())...)
	case alertSick:
		w.log.Error("a consumer failed on a second record with no success in between, so it is sick and no more are set aside; mend the consumer, or stop it and skip the record",
			append(about, "skip_with", skipCommand(group, p))...)
	case alertSilent:
		w.log.Warn("gave up looking for a poison record: the consumer neither commits a single record nor starts again", append(about, "waited", commitPatience)...)
	}
	w.metrics.alerts.WithLabelValues(p.rule.Team, a.kind).Inc()
	return announce.Notes(p.rule, announce.Event{
		Kind: a.kind, Topic: p.Topic, Time: time.Now().UTC(), Group: group, Partition: new(p.Index), Offset: new(a.offset),
	})
}

// hashOf names something that may happen only once in the whole namespace.
func hashOf(parts ...string) [16]byte {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return [16]byte(hash[:])
}

// deadLetterSuspect makes a dead letter of a record, unless the group has had no success since the last one. The round's lease
// decides that, so that sidecars which share a store cannot each set one aside.
func (w *Watcher) deadLetterSuspect(ctx context.Context, client policy.Client, g *watched, p *partition, found *foundRecord) error {
	if !g.loaded {
		return errors.New("the group's counts could not be read from the store")
	}
	name := fmt.Sprintf("%s/%x/%s/%d/%d", p.scope.ClusterID, p.scope.TopicID, p.Topic, p.Index, found.offset)
	failed := w.trace(dlq.Failure{
		Group: g.name, Topic: p.Topic, Partition: p.Index, Offset: found.offset, ClientID: client.ID, Principal: client.Principal, Attempts: int32(p.Deliveries),
		Error: fmt.Sprintf("the group was served this record alone %d times, and each time started again without a commit", p.Deliveries),
	}, found, p.rule)
	if failed.origin.Retries > 0 {
		return w.setRetryAside(ctx, g, p, failed, name)
	}
	spent := func() {
		if g.SpentOn == name {
			g.setAside(p)
		} else {
			g.declareSick(p)
		}
	}
	if g.Spent {
		spent()
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	id, err := w.storeFailure(ctx, failed, store.Tx{
		Leases: []store.Lease{{ID: hashOf("poison round", g.name, fmt.Sprint(g.Round)), Expires: time.Now().Add(noteLife)}},
		Notes: []store.Note{
			g.noteOfRound(round{Round: g.Round, Spent: true, SpentOn: name}),
			g.noteOfTally(p, tally{SetAside: append(slices.Clone(p.SetAside), found.offset)}),
		},
	}, "found")
	switch {
	case errors.Is(err, store.ErrLeaseHeld):
		if w.load(ctx, g) == nil {
			return errors.New("the group's round is spent, and the store does not say on which record")
		}
		spent()
	case err != nil:
		return err
	default:
		g.SpentOn = name
		g.setAside(p)
		w.log.Warn("set a poison record aside", "group", g.name, "topic", p.Topic, "partition", p.Index, "offset", found.offset, "id", id)
	}
	return nil
}

// setRetryAside is deadLetterSuspect for a record in a retry topic. Its failure is no sign of a sick group, since it has failed
// before, so it goes even if the round is spent. Its own lease keeps it from being stored twice.
func (w *Watcher) setRetryAside(ctx context.Context, g *watched, p *partition, failed *failedRecord, name string) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	id, err := w.storeFailure(ctx, failed, store.Tx{
		Leases: []store.Lease{{ID: hashOf("poison retry", failed.origin.Group, name), Expires: time.Now().Add(noteLife)}},
		Notes:  []store.Note{g.noteOfTally(p, tally{SetAside: append(slices.Clone(p.SetAside), failed.Offset)})},
	}, "found")
	if err != nil && !errors.Is(err, store.ErrLeaseHeld) {
		return err
	}
	g.setAside(p)
	if err == nil {
		w.log.Warn("set a poison record aside again", "group", g.name, "topic", p.Topic, "partition", p.Index, "offset", failed.Offset, "id", id)
	}
	return nil
}

func (w *Watcher) expireNotes(ctx context.Context) error {
	var expired []store.Note
	err := w.eachNote(ctx, notePrefix, func(key string, n noteBody) {
		if time.Since(n.Written) > noteLife {
			expired = append(expired, store.Note{Key: key})
		}
	})
	for page := range slices.Chunk(expired, notePage) {
		if err == nil {
			err = w.Store.Commit(ctx, &store.Tx{Notes: page})
		}
	}
	return err
}
