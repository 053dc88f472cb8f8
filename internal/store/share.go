package store

import (
	"cmp"
	"fmt"
	"slices"
)

// No topic takes the whole store. Any may add records until 1/ShareDivisor of the room is left. From there on only one
// that holds at most 1/ShareDivisor of what is still free may. So each further topic that gets stuck leaves most of the
// rest, however many came before it, and one whose records only pass through always finds room.
const ShareDivisor = 8

// Share names the entries of one topic that are in one state. Its dead letters therefore do not hold up its outbox.
type Share struct {
	Topic string
	State State
}

// Share names the share that the group's entries count towards.
func (k GroupKey) Share() Share { return Share{Topic: k.Topic, State: k.State} }

// Shares lists the shares that tx adds to. Copies are limited as Bad entries, and history makes way by itself.
func (tx *Tx) Shares() (shares []Share) {
	if tx.Moved {
		return nil
	}
	for e := range tx.Written {
		if share := e.Group().Share(); !e.Copy && e.State != Replayed && !slices.Contains(shares, share) {
			shares = append(shares, share)
		}
	}
	return shares
}

// Crowded reports whether a transaction that Grows has to pass CheckShare.
func (u Usage) Crowded(in Intake) bool { return u.Used+in.Cost > u.Limit-u.Limit/ShareDivisor }

// Uncrowded is the Used up to which any topic may add records.
func (u Usage) Uncrowded() int64 {
	limit := cmp.Or(u.DiskLimit, u.Limit)
	return limit - limit/ShareDivisor
}

// CheckShare returns an error that wraps ErrFull if a share whose entries have this Cost may not grow in a crowded store.
func (u Usage) CheckShare(share Share, held int64) error {
	if held <= (u.Limit-u.Used)/ShareDivisor {
		return nil
	}
	return fmt.Errorf("%w for topic %s, which holds %d bytes: %d of %d are used, and the rest is kept for other topics; "+
		"replay or purge dead letters, or raise store.max_bytes and the room on its disk or in Redis", ErrFull, share.Topic, held, u.Used, u.Limit)
}
