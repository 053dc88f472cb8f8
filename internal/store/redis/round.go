package redis

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/store"
)

// A round is the commits that go to Redis as one script.
type round struct {
	number   int64
	grant    *grant
	requests []*request
	repeated bool // a primary has applied it before, so neither lease nor limit may refuse it now
	probe    bool // it waits for the confirmations that have been failing
}

type roundReply struct {
	outcomes    []any
	unconfirmed error // why a failover or a crash could undo the round; nil if none could
}

func (s *Store) newRound(requests []*request) *round {
	s.rounds++
	r := &round{number: s.rounds, grant: s.lease.grant.Load(), requests: requests}
	if len(requests) > 0 {
		r.grant = requests[0].grant
	}
	return r
}

// sendUntilKnown sends a round until Redis has responded to it. An error other than ErrUnknown means that it was not applied.
func (s *Store) sendUntilKnown(r *round) (reply roundReply, err error) {
	inDoubt := false
	err = s.guarded(s.ctx, func() error {
		reply, inDoubt, err = s.attempt(r)
		return err
	})
	if !inDoubt {
		return reply, err
	}

	s.metrics.doubts.Inc()
	s.log.Warn("a commit's outcome is unknown; asking until redis responds", "error", err)
	close(*s.stalled.Load())
	defer s.stalled.Store(new(make(chan struct{})))
	// The wall clock, unlike the monotonic one, goes on while a machine is suspended.
	for giveUp := time.Now().Round(0).Add(resolveLimit); s.ctx.Err() == nil && time.Now().Before(giveUp); {
		// Even a refusal proves nothing now: the first attempt may have been applied, or still be on its way.
		reply, _, err = s.attempt(r)
		if err == nil {
			return reply, nil
		}
		select {
		case <-time.After(resolvePause):
			_ = s.inspect(s.ctx) // what to wait for may have changed; if this fails, so will the attempt
		case <-s.ctx.Done():
		}
	}
	return roundReply{}, fmt.Errorf("%w: %w", store.ErrUnknown, err)
}

// attempt sends a round, after any earlier ones that the primary has lost. With an error, inDoubt says that it may have been applied.
func (s *Store) attempt(r *round) (reply roundReply, inDoubt bool, err error) {
	reply, inDoubt, err = s.send(r)
	if !goredis.HasErrorPrefix(err, behindPrefix) {
		return reply, inDoubt, err
	}
	_, number, _ := strings.Cut(err.Error(), behindPrefix)
	has, _ := strconv.ParseInt(number, 10, 64)
	if err := s.repeatRounds(has); err != nil {
		return roundReply{}, false, err
	}
	return s.send(r)
}

// behindPrefix starts commit.lua's error for a primary that lacks rounds. The number of the last that it has follows.
const behindPrefix = "WEIRBEHIND "

// tripwire is an argument that records when go-redis writes it to a connection. Until then nothing can have been applied.
type tripwire struct {
	value   string
	tripped atomic.Bool
}

// MarshalBinary implements encoding.BinaryMarshaler.
func (t *tripwire) MarshalBinary() ([]byte, error) {
	t.tripped.Store(true)
	return []byte(t.value), nil
}

// send sends a round once, and waits for its confirmation.
func (s *Store) send(r *round) (reply roundReply, inDoubt bool, err error) {
	d := s.durability.Load()
	awaited, obstacle := s.unconfirmed.waitsFor(r, d)
	capped := d != nil && d.capped && !r.repeated
	limit, unsafe, follows := s.cfg.MaxBytes, obstacle != nil, s.unconfirmed.last()
	if r.repeated {
		limit, unsafe, follows = math.MaxInt64, false, 0
	}
	session := &tripwire{value: s.session}
	args := []any{session, r.number, r.grant.owner, r.grant.token, limit, unsafe, store.EntryOverhead, store.ClaimCost, follows, s.lastFormat.Load(), capped}
	timeout := s.timeout
	for _, request := range r.requests {
		args = append(args, request.args.list...)
		timeout += time.Duration(request.args.bytes)*time.Second/(1<<20) + time.Duration(len(request.args.list))*100*time.Microsecond
	}
	err = s.server.exchange(s.ctx, s.keys[0], timeout, func(ctx context.Context, primary *goredis.Client) error {
		for _, run := range []func(context.Context, goredis.Scripter, []string, ...any) *goredis.Cmd{commitScript.EvalSha, commitScript.Eval} {
			session.tripped.Store(false)
			pipe := primary.Pipeline()
			script := run(ctx, pipe, s.keys, args...)
			confirmation := awaited.queue(ctx, pipe, s.timeout/2)
			_, sendErr := pipe.Exec(ctx)
			reply.outcomes, err = script.Slice()
			if err == nil {
				reply.unconfirmed = cmp.Or(confirmation(), obstacle)
				return nil
			}
			if !session.tripped.Load() {
				return cmp.Or(sendErr, err)
			}
			inDoubt = !isRedisError(err)
			if !goredis.HasErrorPrefix(err, "NOSCRIPT") {
				break
			}
		}
		return err
	})
	return reply, inDoubt, err
}
