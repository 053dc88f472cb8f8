package outbox

import (
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// outgoing is one batch on the wire: several entries merged, one whole, or the first records of one.
type outgoing struct {
	entries []*store.Entry
	// batch is nil if some of the entries were purged, so that it cannot be made again.
	batch  wire.Batch
	flight *delivery.Flight
	// places is from an earlier window, if that had all the entries.
	places places
	// searched is what the log showed since the last attempt.
	searched delivery.SearchResult
	// unknowable says that the log could not settle its doubt when it was to be split.
	unknowable bool
}

func (p *outgoing) identity() store.Identity { return p.flight.Identity }

// partial reports whether the batch's only entry has more records, which must go next.
func (p *outgoing) partial() bool { return p.identity().Records < p.entries[0].Records }

// packing is what refusals have taught about the size of batches.
type packing struct {
	shrink int // halvings of delivery.MergeBytes
	// Entries up to the position alone are not merged.
	alone uint64
	// Of the entry cut, span records go at a time. strikes counts its records refused in a row.
	cut     store.EntryID
	span    int32
	strikes int
}

// pack turns loaded entries that have identities into batches.
func (o *Outbox) pack() {
	for len(o.loaded) > 0 && o.loaded[0].Identity != nil && !o.arrivals.isPending(o.loaded[0].Identity) && o.hasRoom() {
		n, whole := o.nextGroup()
		if !whole && n == len(o.loaded) && o.unread {
			return
		}
		id := *o.loaded[0].Identity
		p := &outgoing{entries: o.loaded[:n:n], flight: o.flightOf(id), places: o.places[id]}
		o.packed(id)
		if whole {
			p.batch = buildBatch(p.entries, id.Records)
		}
		if p.batch == nil && p.flight.Ended() != delivery.Delivered {
			p.flight.Verdict = delivery.Outcome{Kind: delivery.OutOfSequence, Message: "records that were sent with it have been purged"}
		}
		p.entries = append([]*store.Entry(nil), p.entries...)
		clear(o.loaded[:n])
		o.batches, o.loaded = append(o.batches, p), o.loaded[n:]
	}
}

func (o *Outbox) hasRoom() bool {
	n := len(o.batches)
	return n < namedAhead && (n == 0 || !o.batches[n-1].partial())
}

// nextGroup counts the loaded entries that share the first one's identity, and says whether those are all.
func (o *Outbox) nextGroup() (n int, whole bool) {
	id, records := *o.loaded[0].Identity, int32(0)
	for n < len(o.loaded) && records < id.Records && o.loaded[n].Identity != nil && *o.loaded[n].Identity == id {
		records += o.loaded[n].Records
		n++
	}
	return n, records >= id.Records
}

// packable reports whether the loaded entries are enough for a batch.
func (o *Outbox) packable() bool {
	if len(o.loaded) == 0 || o.loaded[0].Identity == nil {
		return len(o.loaded) > 0
	}
	n, whole := o.nextGroup()
	return whole || n < len(o.loaded)
}

// buildBatch returns the batch of the first count records of entries, or nil if they do not decode.
func buildBatch(entries []*store.Entry, count int32) wire.Batch {
	if entries[0].Records == count {
		return entries[0].Batch
	}
	records := make([]wire.Record, 0, count)
	for _, e := range entries {
		more, err := e.Batch.Records(wire.MaxDecompressed)
		if err != nil {
			return nil
		}
		records = append(records, more...)
	}
	return wire.NewBatch(entries[0].Batch.Codec(), records[:count])
}

// maxUnlikeBytes bounds the records of a batch that came with another client ID or codec than its first. A spool from many
// clients would otherwise drain at five entries a round trip. The bound keeps small what one's quota is charged for the others.
const maxUnlikeBytes = 64 << 10

func fromOutage(e *store.Entry) bool {
	return !e.Replay && (e.Reason == store.ReasonSpooled || e.Reason == store.ReasonInDoubt)
}

// nextBatch says how many of entries, which begin with one that has no identity,
// make the next batch, and how many records that has.
func (o *Outbox) nextBatch(entries []*store.Entry) (n int, records int32) {
	first := entries[0]
	if first.ID == o.packing.cut {
		return 1, min(first.Records, o.packing.span)
	}
	limit := min(delivery.MergeBytes>>o.packing.shrink, o.host.WindowBytes()/4)
	bytes, unlikeBytes := 0, 0
	for _, e := range entries {
		unlike := e.Client != first.Client || e.Batch.Codec() != first.Batch.Codec()
		mayMix := len(entries) > namedAhead && fromOutage(first) && fromOutage(e)
		if e.Identity != nil || unchecked(e) || e.Position <= o.packing.alone || e.KeepsNewer != first.KeepsNewer || unlike && !mayMix {
			break
		}
		room := limit - bytes
		if unlike {
			room = min(room, maxUnlikeBytes-unlikeBytes)
		}
		size := delivery.MergedSize(e.Batch, room)
		if size < 0 {
			break
		}
		n, records, bytes = n+1, records+e.Records, bytes+size
		if unlike {
			unlikeBytes += size
		}
	}
	if n == 0 {
		return 1, first.Records
	}
	return n, records
}
