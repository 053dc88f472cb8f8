// Package standby decides which of two clusters a fleet of sidecars uses, and keeps clients from seeing the difference.
//
//	decision.go  decisions and holds, and which of them is in force
//	switch.go    one sidecar's state, and how it changes
//	decide.go    what an operator does: a hold, a decision
//	log.go       the topic on each cluster that carries those
//	reports.go   who has followed
//	shown.go     the cluster ID and topic IDs that clients see
package standby

import (
	"context"
	"fmt"
	"time"
)

// Side is one of the two clusters.
type Side uint8

// The sides, as the configuration has them.
const (
	Primary Side = iota
	Standby
)

// Sides lists both.
var Sides = [...]Side{Primary, Standby}

func (s Side) String() string { return [...]string{"primary", "standby"}[s] }

// Other returns the opposite side.
func (s Side) Other() Side { return 1 - s }

// ParseSide is the inverse of String.
func ParseSide(name string) (Side, error) {
	for _, side := range Sides {
		if name == side.String() {
			return side, nil
		}
	}
	return Primary, fmt.Errorf("%.40q is no cluster: say primary or standby", name)
}

// MarshalText gives the side's name.
func (s Side) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads the side's name.
func (s *Side) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSide(string(text))
	return err
}

// A leader epoch that clients see has the decision's number above the cluster's own epoch, so it only rises.
const (
	epochBits = 20
	maxNumber = 1<<(31-epochBits) - 1
)

// Decision makes a cluster the active one. The zero value is where a fleet begins.
type Decision struct {
	// Number is even for the primary and odd for the standby. The highest wins, and two that are equal cannot disagree.
	Number  int64     `json:"number"`
	By      string    `json:"by"`
	Time    time.Time `json:"time"`
	Planned bool      `json:"planned,omitempty"`
	// ClusterID is the active cluster's, and PrimaryID the one that clients see.
	ClusterID string `json:"cluster_id"`
	PrimaryID string `json:"primary_id,omitempty"`
	// Ends says where each partition of the active cluster ended before the decision, or -1 if its leader did not tell.
	// Under SameOffsets all have, and the other cluster's positions carry over up to there.
	Ends        map[string][]int64 `json:"ends,omitempty"`
	SameOffsets bool               `json:"same_offsets,omitempty"`
}

// Active is the cluster that the decision is for.
func (d *Decision) Active() Side { return Side(d.Number & 1) }

// beats prefers the earlier of two equal numbers, whose Ends are from before any write.
func (d *Decision) beats(other *Decision) bool {
	if d.Number != other.Number {
		return d.Number > other.Number
	}
	return d.Time.Before(other.Time)
}

// concerns reports whether the decision is about the clusters with these IDs, of which one may not be known. A cluster
// keeps its topic when it is paired anew: one that was moved to as a standby is the next pair's primary.
func (d *Decision) concerns(ids [2]string) bool {
	if d.Number <= 0 || d.Number > maxNumber {
		return false
	}
	if id := ids[d.Active()]; id != "" {
		return d.ClusterID == id
	}
	return d.ClusterID == "" || d.ClusterID != ids[d.Active().Other()]
}

// Hold asks sidecars to settle their writes and start no more, before a planned switch. It is a lease, which lapses with its holder.
type Hold struct {
	ID string `json:"id"`
	// Number is the decision in force. The next one ends the hold.
	Number int64     `json:"number"`
	By     string    `json:"by"`
	Began  time.Time `json:"began"`
	Until  time.Time `json:"until"`
	// Renewal orders the records of one hold, which reach a sidecar by two ways.
	Renewal int64 `json:"renewal"`
}

func (h *Hold) follows(other *Hold) bool {
	if h.ID == other.ID {
		return h.Renewal > other.Renewal
	}
	return h.Number > other.Number || h.Number == other.Number && h.Began.After(other.Began)
}

// State is what a sidecar goes by. It never changes: news make a new one.
type State struct {
	Decision
	// Followed is when this sidecar began to go by the decision's number.
	Followed time.Time
	// Hold is nil unless one is in force. Held is when this sidecar learnt of it.
	Hold *Hold
	Held time.Time

	term    context.Context // ends when the number changes
	endTerm context.CancelFunc
	changed chan struct{}
	cut     *cutIDs // of this number
}

// Ended is closed when another number is in force.
func (s *State) Ended() <-chan struct{} { return s.term.Done() }

// Changed is closed when another State is.
func (s *State) Changed() <-chan struct{} { return s.changed }

// Within returns a context that also ends with the decision, so that nothing waits for a cluster that has been left.
func (s *State) Within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.term, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// ShowEpoch returns a leader epoch of the active cluster as clients see it.
func (s *State) ShowEpoch(real int32) int32 {
	if real < 0 {
		return real
	}
	return real + int32(s.Number)<<epochBits
}

// RealEpoch is the inverse of ShowEpoch. current is false for an epoch that was shown under another decision.
func (s *State) RealEpoch(shown int32) (real int32, current bool) {
	if shown < 0 {
		return shown, true
	}
	return shown & (1<<epochBits - 1), int64(shown>>epochBits) == s.Number
}
