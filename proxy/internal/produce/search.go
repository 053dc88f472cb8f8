package produce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

const (
	maxSearchBytes = 512 << 20
	// maxSearches share a broker's one connection for Fetch. With more, each would time out behind the others.
	maxSearches = 16
	// clockSlack covers retries and the broker's clock, on a topic that sets its own timestamps.
	clockSlack = 10 * time.Minute
)

var errDisplaced = errors.New("the log has other records under its identity")

func (h *host) Search(s delivery.Query, done func(delivery.SearchResult)) {
	h.look(s.Client, s.Identity.Scope, done, func(ctx context.Context, r logReader) (wire.Batch, error) { return r.search(ctx, s) })
}

func (h *host) ReadBack(client string, offset int64, done func(delivery.SearchResult)) {
	h.look(client, h.Scope(), done, func(ctx context.Context, r logReader) (wire.Batch, error) {
		records, err := r.fetch(ctx, offset)
		if err != nil {
			return nil, err
		}
		b, _, err := wire.ParseBatch(records)
		if err != nil || b.BaseOffset() != offset || b.Count() != b.LastOffsetDelta()+1 {
			return nil, unknowable("the log no longer has the whole batch")
		}
		return b, nil
	})
}

// look runs read in the background, and sorts its result: a nil batch with no error is absent.
func (h *host) look(client string, scope store.Scope, done func(delivery.SearchResult), read func(context.Context, logReader) (wire.Batch, error)) {
	h.background(h.untilSwitch(func(ctx context.Context) func() {
		ctx = upstream.WithClientID(ctx, client)
		var found wire.Batch
		t, err := h.resolve(ctx, &scope)
		if err == nil {
			found, err = h.readInTurn(ctx, t, read)
		}
		seen := delivery.SearchResult{Result: delivery.Found, Batch: found}
		switch {
		case err == nil && found == nil, errors.Is(err, errRemade):
			seen.Result = delivery.Absent
		case errors.Is(err, errOtherCluster):
			seen.Result, seen.Why = delivery.Unknowable, fmt.Sprintf("only cluster %q can tell", scope.ClusterID)
		case errors.Is(err, errDisplaced):
			seen.Result = delivery.Displaced
		case errors.As(err, new(unknowable)):
			seen.Result, seen.Why = delivery.Unknowable, err.Error()
		case err != nil:
			seen.Result, seen.Why = delivery.Unreachable, err.Error()
		}
		return func() { done(seen) }
	}))
}

func (h *host) readInTurn(ctx context.Context, t *upstream.Topic, read func(context.Context, logReader) (wire.Batch, error)) (wire.Batch, error) {
	leader := t.Partitions[h.partition.Index].Leader
	if err := h.engine.searches.take(ctx, leader); err != nil {
		return nil, err
	}
	defer h.engine.searches.give(leader)
	return read(ctx, logReader{h.clusterOf(t), t, h.partition.Index})
}

// searchRange returns the offsets between which the batch can lie, and whether the log still begins before them.
func (r logReader) searchRange(ctx context.Context, id store.Identity, since time.Time) (from, end int64, whole bool, err error) {
	first, err := r.offsetAt(ctx, earliestOffset)
	if err != nil {
		return 0, 0, false, err
	}
	end, err = r.offsetAt(ctx, latestOffset)
	if err != nil {
		return 0, 0, false, err
	}
	if millis := since.Add(-clockSlack).UnixMilli(); millis > 0 {
		from, err = r.offsetAt(ctx, millis)
		if err != nil {
			return 0, 0, false, err
		}
		if from < 0 {
			from = end
		}
		from-- // to notice if compaction has been at the edge
	}
	if id.From <= end {
		from = max(from, id.From)
	}
	return max(from, first), end, from >= first || first == 0, nil
}

// search scans the part of the log where the batch can be. It may call it absent only if that part is whole.
func (r logReader) search(ctx context.Context, s delivery.Query) (wire.Batch, error) {
	from, end, whole, err := r.searchRange(ctx, s.Identity, s.Since)
	if err != nil {
		return nil, err
	}
	displaced := false
	for read := 0; from < end; {
		records, err := r.fetch(ctx, from)
		if err != nil {
			return nil, err
		}
		read += len(records)
		if read > maxSearchBytes {
			return nil, unknowable(fmt.Sprintf("it is not in the first %d MiB of the log where it could be", maxSearchBytes>>20))
		}
		before := from
		for {
			b, rest, err := wire.ParseBatch(records)
			if err != nil { // a response may end inside a batch
				break
			}
			finding := s.Compare(b)
			if finding == delivery.Found {
				return b, nil
			}
			// It may yet follow: a broker that has forgotten the producer takes the same sequence again.
			displaced = displaced || finding == delivery.Displaced
			whole = whole && b.BaseOffset() <= from
			records, from = rest, max(from, b.LastOffset()+1)
		}
		if from == before {
			return nil, unknowable(fmt.Sprintf("the log cannot be read past offset %d", from))
		}
	}
	if !whole {
		return nil, unknowable("retention or compaction has removed records where it could have been")
	}
	if displaced {
		return nil, errDisplaced
	}
	return nil, nil
}
