package inflight

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// The types of acknowledgement, as on the wire.
const (
	Gap int8 = iota // the offset holds no record
	Accept
	Release
	Reject
	Renew
)

// Acknowledgement has one type for all of its offsets, or one for each.
type Acknowledgement struct {
	First, Last int64
	Types       []int8
}

// CheckAcknowledgements refuses what is wrong whatever the state of the records.
func CheckAcknowledgements(acks []Acknowledgement, renewing bool) *meta.Error {
	previous := int64(-1)
	for _, a := range acks {
		switch {
		case a.First <= previous || a.Last < a.First:
			return meta.Errorf(kerr.InvalidRequest, "the acknowledged offsets %d to %d are out of order", a.First, a.Last)
		case len(a.Types) != 1 && int64(len(a.Types))-1 != a.Last-a.First:
			return meta.Errorf(kerr.InvalidRequest, "offsets %d to %d have %d types of acknowledgement: give one, or one for each", a.First, a.Last, len(a.Types))
		case slices.Min(a.Types) < Gap || slices.Max(a.Types) > Renew:
			return meta.Errorf(kerr.InvalidRequest, "offsets %d to %d have an unknown type of acknowledgement", a.First, a.Last)
		case !renewing && slices.Contains(a.Types, Renew):
			return meta.Errorf(kerr.InvalidRequest, "only a request that sets IsRenewAck may renew a lock")
		}
		previous = a.Last
	}
	return nil
}

// Acknowledge applies all of a member's acknowledgements, which have passed CheckAcknowledgements, or none.
// Offsets below the start are done already, and are passed over.
func (w *Window) Acknowledge(now time.Time, config Config, member string, acks []Acknowledgement) *meta.Error {
	for _, a := range acks {
		if err := w.checkLocks(member, max(a.First, w.start), a.Last); err != nil {
			return err
		}
	}
	for _, a := range acks {
		if len(a.Types) == 1 {
			w.apply(now, config, a.First, a.Last, a.Types[0])
			continue
		}
		for from := 0; from < len(a.Types); {
			to := from + 1
			for to < len(a.Types) && a.Types[to] == a.Types[from] {
				to++
			}
			w.apply(now, config, a.First+int64(from), a.First+int64(to-1), a.Types[from])
			from = to
		}
	}
	w.tidy()
	return nil
}

func (w *Window) checkLocks(member string, first, last int64) *meta.Error {
	switch {
	case last < first:
		return nil
	case last >= w.end && len(w.runs) == 0:
		return meta.Errorf(kerr.InvalidRecordState, "no record is acquired")
	case last >= w.end:
		return meta.Errorf(kerr.InvalidRequest, "offset %d is past the acquired records", last)
	}
	for i := w.find(first); i < len(w.runs) && w.runs[i].first <= last; i++ {
		if r := &w.runs[i]; !r.heldBy(member) {
			return meta.Errorf(kerr.InvalidRecordState, "the member does not hold offset %d: its lock may have timed out", max(first, r.first))
		}
	}
	return nil
}

func (w *Window) apply(now time.Time, config Config, first, last int64, kind int8) {
	runs := w.isolate(first, last)
	for i := range runs {
		switch r := &runs[i]; kind {
		case Gap:
			r.condition = condition{state: done}
		case Accept:
			w.tally.Accepted += r.length()
			r.condition = condition{state: done}
		case Reject:
			w.tally.Rejected += r.length()
			r.condition = condition{state: done}
		case Release:
			w.tally.Released += r.length()
			w.release(r, config)
		case Renew:
			w.tally.Renewed += r.length()
			r.deadline = now.Add(config.LockDuration)
		}
	}
}

// HasType reports whether any offset is acknowledged with the given type.
func HasType(acks []Acknowledgement, kind int8) bool {
	return slices.ContainsFunc(acks, func(a Acknowledgement) bool { return slices.Contains(a.Types, kind) })
}
