package position

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// confirmAfter is how long a fetch is held before that is news. A group's member rejoins sooner, at its next heartbeat.
	confirmAfter = 6 * time.Second
	// askAgainWithin is how long a held consumer may be silent and still count as waiting.
	askAgainWithin = 15 * time.Second
)

// Reason is why a consumer is held.
type Reason string

// The reasons for a hold.
const (
	NoOffsets       Reason = "no_offsets"       // its group has none on the active cluster
	UnknownPosition Reason = "unknown_position" // it fetches from an offset that the active cluster did not give it
	ShareGroup      Reason = "share_group"      // no mirror carries a share group's state
)

// Held is a consumer that waits for an operator. Topic is empty if its whole group is kept from joining.
type Held struct {
	Reason    Reason
	Group     string // empty if it is not known
	ClientID  string
	Principal string
	Topic     string
	Partition int32
	Offset    int64
	Since     time.Time
}

// Remedy says what an operator can do.
func (h Held) Remedy() string {
	const reset = "`weir group reset %s --topic %s --to TIME`, with a time before the switch that it had certainly reached"
	switch {
	case h.Reason == ShareGroup:
		return fmt.Sprintf("on the active cluster, run `weir group config %[1]s share.auto.offset.reset=earliest`, or by_duration:PT1H to begin an hour ago; "+
			"then run `weir failover release --group %[1]s`", h.Group)
	case h.Reason == UnknownPosition:
		return fmt.Sprintf("start the consumer again from a time or from its group's offsets, without the offsets that it keeps; "+
			"if they are right for the active cluster, run `weir failover release --client %s`", h.ClientID)
	case h.Topic == "":
		return fmt.Sprintf("let the mirror write the group's offsets, or run "+reset+"; it then goes on by itself", h.Group, "TOPIC")
	}
	return fmt.Sprintf("if the group is new, run `weir failover release --group %s`; otherwise stop it and run "+reset, h.Group, h.Group, h.Topic)
}

// hold is a position, or a group's join, that has been refused. It is confirmed once it has lasted for confirmAfter.
type hold struct {
	offset       int64
	group        string // set if the position is the latest offset, for want of a committed one
	since, asked time.Time
	unserved     bool     // no range had the offset at first, so it is not that of a consumer which has reconnected
	rejoined     []string // the groups that have been made to rejoin over it
	session      *Session // that asked last; nil for a join, and in an earlier run
}

func (h *hold) confirmed() bool { return h.asked.Sub(h.since) >= confirmAfter }

func (h *hold) current(now time.Time) bool { return now.Sub(h.asked) < askAgainWithin }

func (h *hold) abandoned(now time.Time) bool {
	return !h.current(now) || h.session == nil || h.session.closed
}

func (h *hold) lapsed(now time.Time) bool {
	return !h.confirmed() && !h.current(now) || now.Sub(h.asked) > forgetHoldAfter
}

// Held lists the consumers that are waiting now.
func (l *Ledger) Held(now time.Time) (held []Held) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, g := range l.groups {
		if g.hold != nil && g.hold.current(now) {
			held = append(held, Held{
				Reason: g.heldFor, Group: name, ClientID: g.heldClient.ID, Principal: g.heldClient.Principal,
				Partition: -1, Offset: noOffset, Since: g.hold.since,
			})
		}
	}
	for at, clients := range l.readers {
		for client, r := range clients {
			for _, h := range r.holds {
				if !h.confirmed() || !h.current(now) {
					continue
				}
				reason := UnknownPosition
				if h.group != "" {
					reason = NoOffsets
				}
				held = append(held, Held{reason, h.group, client.ID, client.Principal, at.Topic, at.Index, h.offset, h.since})
			}
		}
	}
	slices.SortFunc(held, func(a, b Held) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.Topic, b.Topic),
			cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	return held
}

// Release is an operator's word that consumers may go on from where they are, even if that skips records.
// It names a group, a client ID or all, and lasts until the next switch.
type Release struct {
	Group    string `json:"group,omitempty"`
	ClientID string `json:"client_id,omitempty"`
	All      bool   `json:"all,omitempty"`
}

func (r Release) covers(client Client, group string) bool {
	return r.All || r.ClientID != "" && r.ClientID == client.ID || r.Group != "" && r.Group == group
}

// Release ends the holds that a release covers, and prevents more.
func (l *Ledger) Release(release Release) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released[release] {
		return
	}
	l.released[release], l.unsaved = true, true
	for name, g := range l.groups {
		if release.covers(g.heldClient, name) {
			g.hold = nil
		}
	}
	for _, clients := range l.readers {
		for client, r := range clients {
			if release.covers(client, r.resetGroup) {
				r.addStart(start{offset: r.guessed})
				r.reset, r.guessed = ResetAsAsked, 0
			}
			for _, h := range r.holds {
				if release.covers(client, h.group) {
					r.addStart(start{offset: h.offset})
				}
			}
			r.holds = slices.DeleteFunc(r.holds, func(h *hold) bool { return release.covers(client, h.group) })
		}
	}
}
