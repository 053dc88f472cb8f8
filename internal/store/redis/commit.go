package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	// A round takes no more transactions once it has this much, since Redis serves nobody else meanwhile.
	roundBytes     = 4 << 20
	roundArguments = 10_000
	// maxTxBytes keeps a command well below Redis's client-query-buffer-limit of 1 GiB.
	maxTxBytes = 512 << 20

	// Redis remembers a session's latest outcomes for sessionRetention. A round is sent again only well within that.
	sessionRetention = 7 * 24 * time.Hour
	resolveLimit     = sessionRetention / 2
	resolvePause     = 100 * time.Millisecond
)

type request struct {
	args   arguments
	intake store.Intake
	grant  *grant // the lease under which the caller asked
	done   chan error

	sources    []store.EntryID   // of the entries whose batches it writes
	outboxes   []store.OutboxKey // that it adds live entries to
	onlyValues bool              // it changes nothing that would be missed
	heldSince  time.Time
}

// Commit implements store.Committer.
func (s *Store) Commit(ctx context.Context, tx *store.Tx) error {
	if err := tx.Check(); err != nil {
		return err
	}
	err := s.submit(ctx, change{Tx: tx})
	if errors.Is(err, store.ErrNeedsFormat2) {
		if plain := tx.InFormat1(); plain != nil {
			return s.submit(ctx, change{Tx: plain})
		}
	}
	return err
}

func (s *Store) submit(ctx context.Context, tx change) error {
	r := &request{intake: tx.Intake(), grant: s.lease.grant.Load(), done: make(chan error, 1), onlyValues: len(tx.values) > 0}
	for e := range tx.Written {
		r.sources = append(r.sources, e.Source())
		if e.Live() {
			r.outboxes = append(r.outboxes, e.OutboxKey())
		}
	}
	r.sources = slices.Compact(r.sources)
	if r.grant.token == "" && r.grant.owner != toolOwner {
		return fmt.Errorf("redis at %s has not been reached yet", s.server.name)
	}
	r.args.appendTx(tx, time.Now())
	if r.args.bytes > maxTxBytes {
		return fmt.Errorf("a change of %d bytes is more than Redis takes at once (%d); split it", r.args.bytes, maxTxBytes)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.requests <- r:
	case <-*s.stalled.Load():
		return fmt.Errorf("redis at %s is not responding", s.server.name)
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return errClosed
	}
	select {
	case err := <-r.done:
		if err == nil && !s.isTool {
			s.kept.keep(tx.Tx)
		}
		return err
	case <-ctx.Done():
		if len(tx.Add)+len(tx.Update)+len(tx.Rewrite)+len(tx.Delete) > 0 {
			go s.signalIfApplied(r)
		}
		return fmt.Errorf("%w: %w", store.ErrUnknown, ctx.Err())
	}
}

// signalIfApplied stands in for a caller that has gone, and so cannot wake the outboxes that its commit changes.
func (s *Store) signalIfApplied(r *request) {
	if <-r.done == nil {
		s.signalMove()
	}
}

// commitRounds sends the commits that have gathered as one script, which shares a round trip and a sync among them.
// One round is out at a time, so Redis has to remember only the latest to make sending it again harmless.
func (s *Store) commitRounds() {
	defer s.unconfirmed.end(fmt.Errorf("%w: %w", store.ErrUnknown, errClosed))
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	for {
		var review <-chan time.Time
		if s.unconfirmed.failure.Load() != nil {
			review = ticker.C
		}
		select {
		case r := <-s.requests:
			s.commitRound(s.gather(r))
		case <-review:
			s.review()
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Store) commitRound(requests []*request) {
	if len(requests) == 0 {
		return
	}
	r := s.newRound(requests)
	s.listSending(requests)
	reply, err := s.sendUntilKnown(r)
	s.listSending(nil)
	if err == nil && len(reply.outcomes) != len(requests) {
		err = fmt.Errorf("%w: the script stopped halfway: %v", store.ErrUnknown, reply.outcomes)
	}
	if err == nil {
		s.conclude(r, reply)
		return
	}
	for _, request := range requests {
		request.done <- err
	}
}

// gather takes the requests that are waiting, but fails those that were made under a lease that has gone since.
func (s *Store) gather(r *request) (round []*request) {
	current := s.lease.grant.Load()
	for bytes, count := 0, 0; ; {
		if r.grant != current {
			r.done <- store.ErrFenced
		} else {
			round, bytes, count = append(round, r), bytes+r.args.bytes, count+len(r.args.list)
		}
		if bytes >= roundBytes || count >= roundArguments {
			return round
		}
		select {
		case r = <-s.requests:
		default:
			return round
		}
	}
}

// tookCustody reports whether an outcome of commit.lua is that of a transaction that brought new records.
func tookCustody(outcome any) bool {
	parts, _ := outcome.([]any)
	return len(parts) > 1 && parts[1] == "custody"
}

// resultOf turns one outcome of commit.lua into Commit's result.
func (s *Store) resultOf(outcome any, r *request) error {
	parts, _ := outcome.([]any)
	parts = append(parts, nil, nil, nil)
	switch parts[0] {
	case "ok":
		return nil
	case "conflict":
		return store.ErrConflict
	case "fenced":
		r.grant.suspend()
		return store.ErrFenced
	case "held":
		return store.ErrLeaseHeld
	case "format":
		return store.ErrNeedsFormat2
	case "older":
		return fmt.Errorf("%w (%v of them); upgrade or stop them, wait until a running sidecar has adopted their outboxes, and try again", store.ErrOlderSidecars, parts[1])
	case "seen":
		ids, _ := parts[1].(string)
		seen := new(store.SeenError)
		for id := range slices.Chunk([]byte(ids), len(store.MessageID{})) {
			seen.IDs = append(seen.IDs, store.MessageID(id))
		}
		return seen
	case "unsafe":
		return cmp.Or(s.Refusal(), errors.New("redis was not safe to store records in"))
	case "memory":
		return fmt.Errorf("%w: redis at %s has reached its maxmemory; raise that, or replay or purge dead letters", store.ErrFull, s.server.name)
	case "full":
		usage := store.Usage{Limit: s.cfg.MaxBytes}
		usage.Used, _ = parts[1].(int64)
		usage.Bad, _ = parts[2].(int64)
		if err := usage.CheckRoom(r.intake); err != nil {
			return err
		}
		return store.ErrFull
	case "share":
		var usage store.Usage
		usage.Used, _ = parts[1].(int64)
		usage.Limit, _ = parts[4].(int64)
		topic, _ := parts[2].(string)
		held, _ := parts[3].(int64)
		return cmp.Or(usage.CheckShare(store.Share{Topic: topic}, held), store.ErrFull)
	}
	return fmt.Errorf("%w: the script stopped halfway: %v", store.ErrUnknown, outcome)
}
