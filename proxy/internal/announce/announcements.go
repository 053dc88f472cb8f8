package announce

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// Announcements are the notices and copies of one transaction. The zero value has none.
type Announcements struct {
	// Notices are for webhooks.
	Notices []store.Note
	// Copies are outbox entries for dead-letter topics.
	Copies []store.Entry

	announcer *Announcer
	postponed []store.Note // stand for the copies, should those not fit
	spools    []*spool     // that cannot end before the commit has
}

// Prepare returns the notices and copies for the dead letters and spools that tx makes. It changes neither tx nor
// the store. Unless it fails, the caller must call CommitWith, once.
func (a *Announcer) Prepare(ctx context.Context, tx *store.Tx) (Announcements, error) {
	set := a.options.Policies.Load()
	if set.FirstRule(func(r *policy.Rule) bool { return r.Notify != nil || makesCopies(r) }) == nil {
		return Announcements{}, nil
	}
	letters, err := a.newDeadLetters(ctx, set, tx)
	if err != nil {
		return Announcements{}, err
	}
	prepared := Announcements{announcer: a}
	events := map[*policy.Rule][]Event{}
	for _, e := range letters {
		rule := set.TeamRule(e.Team, e.Own().Topic)
		if rule != nil && rule.Notify != nil {
			event := deadLetterEvent(&e.Meta)
			if len(set.Mask(e.Own().Topic)) > 0 { // an error may quote a masked field, and a webhook's readers have no role
				event.Error = ""
			}
			events[rule] = merge(events[rule], event)
		}
		if rule != nil && makesCopies(rule) {
			prepared.Copies = append(prepared.Copies, copies(e, store.Partition{Topic: rule.DeadLetterTopic})...)
			prepared.postponed = append(prepared.postponed, newNote(postponedPrefix+e.ID.String(), rule.DeadLetterTopic))
		}
	}
	for rule, events := range events {
		prepared.Notices = append(prepared.Notices, Notes(rule, events...)...)
	}
	for i := range tx.Add {
		if m := &tx.Add[i].Meta; isSpooled(m.Group()) && !m.Copy {
			a.joinSpool(m, set.TeamRule(m.Team, m.Partition.Topic), &prepared)
		}
	}
	return prepared, nil
}

// isNewDeadLetter leaves out a replay that was refused: its operator knows, and it was announced before.
func isNewDeadLetter(m *store.Meta) bool { return m.State == store.Dead && !m.Copy && m.Replays == 0 }

// newDeadLetters returns those that tx makes. One that is only updated has its batch if it is to be copied.
func (a *Announcer) newDeadLetters(ctx context.Context, set *policy.Set, tx *store.Tx) (letters []*store.Entry, err error) {
	for i := range tx.Update {
		m := &tx.Update[i]
		if !isNewDeadLetter(m) {
			continue
		}
		e := &store.Entry{Meta: *m}
		if rule := set.TeamRule(m.Team, m.Own().Topic); rule != nil && makesCopies(rule) {
			stored, err := a.store.Entries(ctx, []store.EntryID{m.ID})
			if err != nil || len(stored) == 0 {
				return nil, cmp.Or(err, store.ErrConflict)
			}
			e.Batch = stored[0].Batch
		}
		letters = append(letters, e)
	}
	for e := range tx.Written {
		if isNewDeadLetter(&e.Meta) {
			letters = append(letters, e)
		}
	}
	return letters, nil
}

// CommitWith commits tx and its announcements in one atomic commit, and does not change tx.
// Copies that the store has no room for are postponed, unless they are of new invalid or poison records.
func (n *Announcements) CommitWith(ctx context.Context, to store.Committer, tx *store.Tx) error {
	if n.announcer == nil {
		return to.Commit(ctx, tx)
	}
	err := n.commitCopies(ctx, to, tx)
	mayPostpone := len(n.postponed) > 0 && (changesStoredEntries(tx) || tx.Intake().Bad == 0)
	if errors.Is(err, store.ErrFull) && mayPostpone {
		err = n.commitPostponed(ctx, to, tx)
	}
	n.announcer.leaveSpools(n.spools, err == nil)
	return err
}

func changesStoredEntries(tx *store.Tx) bool { return len(tx.Update)+len(tx.Rewrite) > 0 }

func (n *Announcements) commitCopies(ctx context.Context, to store.Committer, tx *store.Tx) error {
	if len(n.Copies) > 0 && changesStoredEntries(tx) {
		if err := n.announcer.checkRoom(ctx, n.Copies); err != nil {
			return err
		}
	}
	whole := *tx
	whole.Add = slices.Concat(tx.Add, n.Copies)
	whole.Notes = slices.Concat(tx.Notes, n.Notices)
	err := to.Commit(ctx, &whole)
	for i := range n.Copies { // a commit whose outcome is unknown may have added them too
		n.announcer.wakeLater(n.Copies[i].OutboxKey())
	}
	return err
}

func (n *Announcements) commitPostponed(ctx context.Context, to store.Committer, tx *store.Tx) error {
	whole := *tx
	whole.Notes = slices.Concat(tx.Notes, n.Notices, n.postponed)
	if err := to.Commit(ctx, &whole); err != nil {
		return err
	}
	n.announcer.log.Warn("copies for a dead-letter topic are postponed until there is room: with invalid and poison records they have used half of the store")
	return nil
}
