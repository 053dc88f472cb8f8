package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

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
}

// Commit implements store.Committer.
func (s *Store) Commit(ctx context.Context, tx *store.Tx) error {
	if err := tx.Check(); err != nil {
		return err
	}
	return s.submit(ctx, tx, nil)
}

func (s *Store) submit(ctx context.Context, tx *store.Tx, values []store.Note) error {
	r := &request{intake: tx.Intake(), grant: s.lease.grant.Load(), done: make(chan error, 1)}
	if r.grant.token == "" && r.grant.owner != toolOwner {
		return fmt.Errorf("redis at %s has not been reached yet", s.server.name)
	}
	if r.args.appendTx(tx, values, time.Now()); r.args.bytes > maxTxBytes {
		return fmt.Errorf("a change of %d bytes is more than Redis takes at once (%d); split it", r.args.bytes, maxTxBytes)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.requests <- r:
	case <-*s.stalled.Load():
		return fmt.Errorf("redis at %s is not answering", s.server.name)
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return errClosed
	}
	select {
	case err := <-r.done:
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
	for number := int64(1); ; number++ {
		var round []*request
		select {
		case r := <-s.requests:
			round = s.gather(r)
		case <-s.ctx.Done():
			return
		}
		if len(round) == 0 {
			continue
		}
		outcomes, err := s.settle(number, round)
		for i, r := range round {
			switch {
			case err != nil:
				r.done <- err
			case len(outcomes) != len(round):
				r.done <- fmt.Errorf("%w: the script stopped halfway: %v", store.ErrUnknown, outcomes)
			default:
				r.done <- s.verdict(outcomes[i], r)
			}
		}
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

// settle sends a round until Redis has answered for it. An error other than ErrUnknown means that it was not applied.
func (s *Store) settle(number int64, round []*request) (outcomes []any, err error) {
	inDoubt := false
	err = s.guarded(s.ctx, func() error {
		outcomes, inDoubt, err = s.attempt(number, round)
		return err
	})
	if !inDoubt {
		return outcomes, err
	}

	s.metrics.doubts.Inc()
	s.log.Warn("a commit's outcome is unknown; asking until redis answers", "error", err)
	close(*s.stalled.Load())
	defer s.stalled.Store(new(make(chan struct{})))
	// The wall clock, unlike the monotonic one, goes on while a machine is suspended.
	for giveUp := time.Now().Round(0).Add(resolveLimit); s.ctx.Err() == nil && time.Now().Before(giveUp); {
		// Even a refusal settles nothing now: the first attempt may have been applied, or still be on its way.
		if outcomes, _, err = s.attempt(number, round); err == nil {
			return outcomes, nil
		}
		select {
		case <-time.After(resolvePause):
			_ = s.inspect(s.ctx) // what to wait for may have changed; if this fails, so will the attempt
		case <-s.ctx.Done():
		}
	}
	return nil, fmt.Errorf("%w: %w", store.ErrUnknown, err)
}

// tripwire is an argument that notes when go-redis writes it to a connection. Until then nothing can have been applied.
type tripwire struct {
	value   string
	tripped atomic.Bool
}

// MarshalBinary implements encoding.BinaryMarshaler.
func (t *tripwire) MarshalBinary() ([]byte, error) {
	t.tripped.Store(true)
	return []byte(t.value), nil
}

// attempt sends a round once, and waits until it is durable. With an error, inDoubt says that it may have been applied.
func (s *Store) attempt(number int64, round []*request) (outcomes []any, inDoubt bool, err error) {
	d, grant := s.durability.Load(), round[0].grant
	session := &tripwire{value: s.session}
	args := []any{session, number, grant.owner, grant.token, s.cfg.MaxBytes, d.risk != nil, store.EntryOverhead, store.ClaimCost}
	timeout := s.timeout
	for _, r := range round {
		args = append(args, r.args.list...)
		timeout += time.Duration(r.args.bytes)*time.Second/(1<<20) + time.Duration(len(r.args.list))*100*time.Microsecond
	}
	err = s.server.exchange(s.ctx, s.keys[0], timeout, func(ctx context.Context, primary *goredis.Client) error {
		for _, run := range []func(context.Context, goredis.Scripter, []string, ...any) *goredis.Cmd{commitScript.EvalSha, commitScript.Eval} {
			session.tripped.Store(false)
			pipe := primary.Pipeline()
			script := run(ctx, pipe, s.keys, args...)
			durable := d.queueWaits(ctx, pipe, s.timeout/2)
			_, sendErr := pipe.Exec(ctx)
			if outcomes, err = script.Slice(); err == nil {
				err = durable()
				inDoubt = err != nil
				return err
			}
			if !session.tripped.Load() {
				return cmp.Or(sendErr, err)
			}
			if inDoubt = !answered(err); !goredis.HasErrorPrefix(err, "NOSCRIPT") {
				break
			}
		}
		return err
	})
	return outcomes, inDoubt, err
}

// verdict turns one outcome of commit.lua into Commit's result.
func (s *Store) verdict(outcome any, r *request) error {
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
	case "seen":
		ids, _ := parts[1].(string)
		seen := new(store.SeenError)
		for id := range slices.Chunk([]byte(ids), len(store.MessageID{})) {
			seen.IDs = append(seen.IDs, store.MessageID(id))
		}
		return seen
	case "unsafe":
		if risk := s.durability.Load().risk; risk != nil {
			return risk
		}
		return errors.New("redis was not safe to store records in")
	case "memory":
		return fmt.Errorf("%w: redis at %s has reached its maxmemory; raise that, or replay or purge dead letters", store.ErrFull, s.server.name)
	case "full":
		usage := store.Usage{Limit: s.cfg.MaxBytes}
		usage.Used, _ = parts[1].(int64)
		usage.Bad, _ = parts[2].(int64)
		if err := usage.Admit(r.intake); err != nil {
			return err
		}
		return store.ErrFull
	}
	return fmt.Errorf("%w: the script stopped halfway: %v", store.ErrUnknown, outcome)
}
