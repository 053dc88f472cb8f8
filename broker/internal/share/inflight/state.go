// Package inflight decides what becomes of the records of one share-partition: one partition as one share group
// sees it. It has no lock, socket or clock.
//
// The partition's leader keeps a Window, and the group's coordinator a Stored copy of what must outlive that leader.
// The leader responds to no member before the coordinator has committed a State taken after that member's request.
package inflight

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Unset is the start offset of a share-partition that no leader has served yet.
const Unset = -1

// State is a Window without its locks.
type State struct {
	// Start is the first offset that is not done.
	Start int64
	// Ranges are in order, from Start on. An offset in none of them has never been delivered.
	Ranges []Range
	// Epochs are the last leader epochs of the log that the offsets refer to, oldest first. An operator's start has none.
	Epochs []Epoch
}

// Range is a run of offsets that are done, or else have been delivered equally often.
type Range struct {
	First, Last int64
	Done        bool
	Deliveries  int16
}

// Done counts the offsets past Start that will not be delivered again.
func (s *State) Done() (n int64) {
	for _, r := range s.Ranges {
		if r.Done {
			n += r.Last - r.First + 1
		}
	}
	return n
}

// Stored is the coordinator's copy of a State, with what keeps all but its latest writer from changing it.
type Stored struct {
	// LeaderEpoch is the highest under which a leader has claimed the state.
	LeaderEpoch int32
	// Owner names that claim. It is empty before the first, and after an operator has set the start.
	Owner string
	// Sequence orders the writes of one owner, which may overtake each other.
	Sequence int64
	State
}

// Claim hands the state to a leader. The coordinator chooses an owner that has never been used, so a claim that
// arrives late makes nobody's old writes valid again.
func (s *Stored) Claim(leaderEpoch int32, owner string) *kerr.Error {
	if leaderEpoch < s.LeaderEpoch {
		return kerr.FencedLeaderEpoch
	}
	s.LeaderEpoch, s.Owner, s.Sequence = leaderEpoch, owner, 0
	return nil
}

// Update takes an owner's write. One that was overtaken succeeds and changes nothing: the later one includes it.
func (s *Stored) Update(write *Stored) (changed bool, err *kerr.Error) {
	if s.Owner == "" || write.Owner != s.Owner {
		return false, kerr.FencedStateEpoch
	}
	if write.Sequence <= s.Sequence {
		return false, nil
	}
	s.Sequence, s.State = write.Sequence, write.State
	return true, nil
}

// Reset starts over at an offset that an operator chose, and fences the owner.
func (s *Stored) Reset(start int64) {
	*s = Stored{State: State{Start: start}}
}

// AppendTo encodes s, for the log and for the way between leader and coordinator:
//
//	leader epoch int32, owner compact string, sequence int64, start int64
//	count uvarint; for each range: offsets since the last one varlong, length - 1 varlong, deliveries varint (-1: done)
//	count uvarint; for each epoch: number varint, first offset varlong, length varlong
func (s *Stored) AppendTo(b []byte) []byte {
	b = slices.Grow(b, 64+4*len(s.Ranges)+8*len(s.Epochs))
	b = kbin.AppendInt32(b, s.LeaderEpoch)
	b = kbin.AppendCompactString(b, s.Owner)
	b = kbin.AppendInt64(b, s.Sequence)
	b = kbin.AppendInt64(b, s.Start)
	b = binary.AppendUvarint(b, uint64(len(s.Ranges)))
	next := s.Start
	for _, r := range s.Ranges {
		deliveries := int32(r.Deliveries)
		if r.Done {
			deliveries = -1
		}
		b = kbin.AppendVarlong(b, r.First-next)
		b = kbin.AppendVarlong(b, r.Last-r.First)
		b = kbin.AppendVarint(b, deliveries)
		next = r.Last + 1
	}
	b = binary.AppendUvarint(b, uint64(len(s.Epochs)))
	for _, e := range s.Epochs {
		b = kbin.AppendVarint(b, e.Number)
		b = kbin.AppendVarlong(b, e.First)
		b = kbin.AppendVarlong(b, e.End-e.First)
	}
	return b
}

// Decode is the reverse of AppendTo. The result keeps none of the bytes.
func Decode(encoded []byte) (*Stored, error) {
	b := kbin.Reader{Src: encoded}
	s := &Stored{LeaderEpoch: b.Int32(), Owner: b.CompactString(), Sequence: b.Int64()}
	s.Start = b.Int64()
	next := s.Start
	for n := b.Uvarint(); n > 0 && b.Ok(); n-- {
		r := Range{First: next + b.Varlong()}
		r.Last = r.First + b.Varlong()
		deliveries := b.Varint()
		r.Done, r.Deliveries = deliveries < 0, int16(max(deliveries, 0))
		if r.First < next || r.Last < r.First {
			return nil, errors.New("a share-partition's ranges are out of order")
		}
		if deliveries > math.MaxInt16 || r.Last == math.MaxInt64 {
			return nil, errors.New("a share-partition's delivery count or offset is out of range")
		}
		s.Ranges = append(s.Ranges, r)
		next = r.Last + 1
	}
	for n := b.Uvarint(); n > 0 && b.Ok(); n-- {
		e := Epoch{Number: b.Varint(), First: b.Varlong()}
		e.End = e.First + b.Varlong()
		s.Epochs = append(s.Epochs, e)
	}
	return s, b.Complete()
}
