package log

import (
	"errors"
	"time"
)

const (
	// checkpointInterval bounds what recovery reads after a crash, together with
	// the checkpoint that follows each roll.
	checkpointInterval = time.Minute
	// expiryInterval is the most that a producer outlives its expiry by.
	expiryInterval = 10 * time.Minute
)

// timers hold since when each kind of background work has been waiting.
type timers struct{ unsynced, unsaved, expired, compactionFailed time.Time }

// overdue reports whether something has been pending for limit, and then starts over.
func overdue(since *time.Time, pending bool, limit time.Duration, now time.Time) bool {
	if pending && since.IsZero() {
		*since = now
	}
	due := pending && now.Sub(*since) >= limit
	if due || !pending {
		*since = time.Time{}
	}
	return due
}

// Maintain does what has fallen due: syncs, checkpoints, retention and the expiry
// of producers. An idle log does no I/O.
func (l *Log) Maintain(now time.Time) error { return l.maintain(l.config.Load(), now) }

// MaintainWithoutRetention is Maintain for the time between two checks of retention. Call one of them about once a
// second. It removes only segments that lie below the log's start.
func (l *Log) MaintainWithoutRetention(now time.Time) error {
	return l.maintain(l.config.Load().withoutRetention(), now)
}

func (l *Log) maintain(c *Config, now time.Time) error {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()

	l.mu.Lock()
	if l.failed != nil {
		l.mu.Unlock()
		return nil // reported when it happened
	}
	// Producers expire only here. Open may not know the setting yet, and a restart or a truncation is just when they resend.
	if overdue(&l.timers.expired, true, min(expiryInterval, c.ProducerExpiry/10), now) {
		l.producers.expire(now, c.ProducerExpiry)
	}
	// Only closed segments are compacted, so one that takes no more appends is closed here.
	var err error
	if s := l.active(); c.Compact && s.size > 0 && c.tooOld(s, min(c.SegmentAge, c.MaxCompactionLag), now) {
		err = l.roll(l.end)
	}
	if l.synced == l.end {
		l.releaseWriter() // idle since the last checkpoint, which makes room for a busy log
	}
	sync := overdue(&l.timers.unsynced, l.synced < l.end, c.FlushInterval, now)
	save := overdue(&l.timers.unsaved, l.currentCheckpoint() != l.saved, checkpointInterval, now) || l.saved.Indexed.Segment != l.active().base
	l.mu.Unlock()

	if save {
		err = errors.Join(err, l.checkpoint())
	} else if sync {
		err = errors.Join(err, l.Sync())
	}
	// A full disk fails the steps above, and retention is what frees it.
	return errors.Join(err, l.retain(c, now), l.removeDeleted(c, now))
}
