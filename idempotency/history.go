package idempotency

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/wire"
)

const (
	historyBatches = 128 // remembered in memory
	savedBatches   = 64  // of which these outlive a restart, in a lane that has a record
	// maxDigested bounds the work of a digest. A batch that expands to more is hashed as it is.
	maxDigested = 8 << 20
)

// history holds the fingerprints of a lane's last decided batches, oldest first.
type history struct {
	prints []store.Fingerprint
}

func (h *history) add(f store.Fingerprint) {
	if len(h.prints) == 2*historyBatches {
		h.prints = h.prints[:copy(h.prints, h.prints[historyBatches:])]
	}
	h.prints = append(h.prints, f)
}

// overlapping returns the newest fingerprint that shares a sequence with this range, or nil.
func (h *history) overlapping(sequence, records int32) *store.Fingerprint {
	for i := len(h.prints) - 1; i >= 0; i-- {
		f := &h.prints[i]
		if d := wire.SequenceDistance(f.Sequence, sequence); d < f.Records && -d < records {
			return f
		}
	}
	return nil
}

// cut forgets the batches that reach sequence or beyond.
func (h *history) cut(sequence int32) {
	h.prints = slices.DeleteFunc(h.prints, func(f store.Fingerprint) bool {
		return wire.SequenceDistance(f.Sequence, sequence) < f.Records
	})
}

// toSave returns what a lane record keeps of the history followed by more.
func (h *history) toSave(more []store.Fingerprint) []store.Fingerprint {
	all := slices.Concat(h.prints[max(0, len(h.prints)-savedBatches):], more)
	return all[max(0, len(all)-savedBatches):]
}

// fingerprint describes a batch without looking inside it.
func fingerprint(b *batch, offset int64) store.Fingerprint {
	return store.Fingerprint{Sequence: b.sequence, Records: b.Batch.Count(), CRC: b.Batch.CRC(), Offset: offset}
}

// digest hashes a batch's records, leaving out the timestamps, which some clients
// set anew when they resend. It is never 0.
func digest(b wire.Batch) uint64 {
	hash := xxhash.New()
	var length [4]byte
	number := func(n int) {
		binary.BigEndian.PutUint32(length[:], uint32(n))
		_, _ = hash.Write(length[:])
	}
	field := func(data []byte) {
		if data == nil {
			number(-1)
			return
		}
		number(len(data))
		_, _ = hash.Write(data)
	}
	err := b.EachRecord(maxDigested, func(r *wire.Record) error {
		field(r.Key)
		field(r.Value)
		number(len(r.Headers))
		for _, h := range r.Headers {
			field(h.Key)
			field(h.Value)
		}
		return nil
	})
	if err != nil {
		field(b[wire.BatchHeaderSize:])
	}
	return hash.Sum64() | 1
}

// matches reports whether b holds the records that f describes. f must have a digest, or an equal CRC.
func matches(f *store.Fingerprint, b wire.Batch) bool {
	return f.Sequence == b.BaseSequence() && f.Records == b.Count() && (f.CRC == b.CRC() || f.Digest == digest(b))
}
