package redis

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/store"
)

// Long reads are cut into scripts of this size, since Redis serves nobody else meanwhile.
const (
	readEntries = 1000
	readBytes   = 8 << 20
)

// read runs one of the functions in read.lua.
func (s *Store) read(ctx context.Context, args ...any) (reply []string, err error) {
	err = s.guarded(ctx, func() error {
		return s.server.exchange(ctx, s.keys[0], s.timeout, func(ctx context.Context, primary *goredis.Client) error {
			reply, err = readScript.Run(ctx, primary, s.keys, args...).StringSlice()
			return err
		})
	})
	return reply, err
}

func (s *Store) outboxPrefix(k store.OutboxKey) string {
	return s.lease.grant.Load().owner + string(hash(store.AppendOutboxKey(nil, k)))
}

// ReadOutbox implements store.Custody.
func (s *Store) ReadOutbox(ctx context.Context, k store.OutboxKey, after uint64, maxEntries, maxBytes int) (store.OutboxPage, error) {
	kept := s.kept.take(k)
	reply, err := s.read(ctx, "outbox", s.outboxPrefix(k), after, maxEntries, min(maxBytes, readBytes), joinIDs(slices.Collect(maps.Keys(kept))))
	if err != nil {
		return store.OutboxPage{}, err
	}
	boxesEnd := 2 + number(reply[1])
	backlogs, err := decodeBacklogs(reply[2:boxesEnd])
	if err != nil {
		return store.OutboxPage{}, err
	}
	page := store.OutboxPage{Backlog: emptyBacklog(k)}
	if len(backlogs) > 0 {
		page.Backlog = backlogs[0]
	}
	if reply[0] == "behind" {
		page.Backlog = behind(page.Backlog)
	}
	if err := fillIn(reply[boxesEnd:], kept); err != nil {
		return store.OutboxPage{}, err
	}
	page.Entries, err = decodeEntries(nil, reply[boxesEnd:])
	return page, err
}

// Outboxes implements store.Custody. Until there is a lease, it goes by what the data folder lists.
func (s *Store) Outboxes(ctx context.Context) ([]store.Backlog, error) {
	g := s.lease.grant.Load()
	if g.token == "" && !s.isTool {
		return putBehind(nil, s.spools.partitions()), nil
	}
	reply, err := s.read(ctx, "outboxes", g.owner)
	if err != nil {
		return nil, err
	}
	waiting := make([]store.OutboxKey, number(reply[0]))
	for i := range waiting {
		waiting[i], err = store.DecodeOutboxKey([]byte(reply[1+i]))
		if err != nil {
			return nil, err
		}
	}
	boxes := reply[1+len(waiting):]
	parkedEnd := 1 + number(boxes[0])
	parked, err := decodeBacklogs(boxes[1:parkedEnd])
	if err != nil {
		return nil, err
	}
	backlogs, err := decodeBacklogs(boxes[parkedEnd:])
	return addParked(putBehind(backlogs, waiting), parked), err
}

// Lanes implements store.Custody.
func (s *Store) Lanes(ctx context.Context, keys []store.LaneKey) ([]store.Lane, error) {
	var lanes []store.Lane
	for some := range slices.Chunk(keys, readEntries) {
		args := []any{"lanes"}
		for _, key := range some {
			args = append(args, store.AppendLaneKey(nil, key))
		}
		reply, err := s.read(ctx, args...)
		if err != nil {
			return nil, err
		}
		for _, raw := range reply {
			lane, err := store.DecodeLane([]byte(raw))
			if err != nil {
				return nil, err
			}
			if !lane.Expired(time.Now()) {
				lanes = append(lanes, lane)
			}
		}
	}
	return lanes, nil
}

// LaneKeys implements store.Custody.
func (s *Store) LaneKeys(ctx context.Context, since time.Time, visit func([]store.LaneKey) error) error {
	for from := strconv.FormatInt(since.UnixMilli(), 10); ; {
		reply, err := s.read(ctx, "lane_keys", from, readEntries)
		if err != nil {
			return err
		}
		keys := make([]store.LaneKey, len(reply)-1)
		for i := range keys {
			keys[i], err = store.DecodeLaneKey([]byte(reply[1+i]))
			if err != nil {
				return err
			}
		}
		if len(keys) == 0 {
			return nil
		}
		if err := visit(keys); err != nil || reply[0] == "" {
			return err
		}
		from = "(" + reply[0]
	}
}

// Groups implements store.Letters.
func (s *Store) Groups(ctx context.Context) ([]store.Group, error) {
	reply, err := s.read(ctx, "groups")
	if err != nil {
		return nil, err
	}
	var groups []store.Group
	for parts := range slices.Chunk(reply, 3) {
		g, err := decodeGroup(parts[0], parts[1], parts[2])
		if err != nil {
			return nil, err
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// Scan implements store.Letters.
func (s *Store) Scan(ctx context.Context, group store.GroupKey, after store.Place, limit int) ([]store.Meta, error) {
	var found []store.Meta
	for len(found) < limit {
		want := min(limit-len(found), readEntries)
		reply, err := s.read(ctx, "scan", hash(store.AppendGroupKey(nil, group)), after[:], want)
		if err != nil {
			return nil, err
		}
		found, err = decodeMetas(found, reply)
		if err != nil {
			return nil, err
		}
		if len(reply) < 2*want {
			break
		}
		after = found[len(found)-1].Place()
	}
	return found, nil
}

func joinIDs(ids []store.EntryID) []byte {
	joined := make([]byte, 0, len(ids)*len(store.EntryID{}))
	for _, id := range ids {
		joined = append(joined, id[:]...)
	}
	return joined
}

// Families implements store.Letters.
func (s *Store) Families(ctx context.Context, sources []store.EntryID) ([]store.Meta, error) {
	var found []store.Meta
	for some := range slices.Chunk(sources, readEntries) {
		reply, err := s.read(ctx, "families", joinIDs(some))
		if err != nil {
			return nil, err
		}
		for parts := range slices.Chunk(reply, 3) {
			m, err := decodeMeta(parts[0], parts[1])
			if err != nil {
				return nil, err
			}
			if m.Source() == store.EntryID([]byte(parts[2])) {
				found = append(found, m)
			}
		}
	}
	return found, nil
}

// Entries implements store.Letters.
func (s *Store) Entries(ctx context.Context, ids []store.EntryID) ([]store.Entry, error) {
	var found []store.Entry
	for len(ids) > 0 {
		reply, err := s.read(ctx, "entries", joinIDs(ids[:min(len(ids), readEntries)]), readBytes)
		if err != nil {
			return nil, err
		}
		found, err = decodeEntries(found, reply[1:])
		if err != nil {
			return nil, err
		}
		ids = ids[number(reply[0]):]
	}
	return found, nil
}

// Due implements store.Letters.
func (s *Store) Due(ctx context.Context, limit int) ([]store.Meta, error) {
	reply, err := s.read(ctx, "due", max(limit, 0))
	if err != nil {
		return nil, err
	}
	return decodeMetas(nil, reply)
}

// Notes implements store.Letters.
func (s *Store) Notes(ctx context.Context, prefix, after string, limit int) ([]store.Note, error) {
	from := "(" + after
	if after < prefix {
		from = "[" + prefix
	}
	reply, err := s.read(ctx, "notes", prefix, from, max(limit, 0))
	if err != nil {
		return nil, err
	}
	var notes []store.Note
	for parts := range slices.Chunk(reply, 2) {
		if err := checkRecord("note", parts[1], 1); err != nil {
			return nil, err
		}
		notes = append(notes, store.Note{Key: parts[0], Body: []byte(parts[1][1:])})
	}
	return notes, nil
}

// Usage implements store.Letters.
func (s *Store) Usage(ctx context.Context) (store.Usage, error) {
	reply, err := s.read(ctx, "usage")
	if err != nil {
		return store.Usage{}, err
	}
	return store.Usage{Limit: s.cfg.MaxBytes, Used: number(reply[0]) + number(reply[2])*store.ClaimCost, Bad: number(reply[1])}, nil
}
