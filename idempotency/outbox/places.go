package outbox

import (
	"maps"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// places has the index of each entry's first record in a merged batch. The store does not have that,
// so once some of the entries are purged, only this tells where the others were written.
type places map[store.EntryID]int32

// incomplete reports whether some of the batch's entries have been purged.
func (p *outgoing) incomplete() bool {
	records := int32(0)
	for _, e := range p.entries {
		records += e.Records
	}
	return records < p.identity().Records
}

// keepPlaces lets the places of the window's merged batches outlive it, for as long as their flights do.
func (o *Outbox) keepPlaces() {
	maps.DeleteFunc(o.places, func(id store.Identity, _ places) bool { return o.flights[id] == nil })
	for _, p := range o.batches {
		if len(p.entries) == 1 || p.incomplete() {
			continue
		}
		kept, index := make(places, len(p.entries)), int32(0)
		for _, e := range p.entries {
			kept[e.ID] = index
			index += e.Records
		}
		if o.places == nil {
			o.places = map[store.Identity]places{}
		}
		o.places[p.identity()] = kept
	}
}

// stretch is entries whose records follow each other in the log.
type stretch struct {
	entries  []*store.Entry
	identity store.Identity
	offset   int64 // of the first record; negative if it is not known
}

// stretches says where a delivered batch's entries are. What is left of an incomplete one gets the sequences and
// offsets of its own records. If their places are not known, as after a restart, it gets the batch's identity and no offset.
func (p *outgoing) stretches() []stretch {
	whole := stretch{p.entries, p.identity(), p.flight.Verdict.Offset}
	if !p.incomplete() {
		return []stretch{whole}
	}
	var left []stretch
	for i, e := range p.entries {
		index, known := p.places[e.ID]
		if !known {
			return []stretch{{p.entries, whole.identity, delivery.NoOffset}}
		}
		own := stretch{p.entries[i : i+1], whole.identity, whole.offset}
		own.identity.Sequence, own.identity.Records = wire.AddSequence(whole.identity.Sequence, index), e.Records
		if own.offset >= 0 {
			own.offset += int64(index)
		}
		left = append(left, own)
	}
	return left
}
