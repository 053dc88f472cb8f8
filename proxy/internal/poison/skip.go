package poison

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/policy"
)

// skipTimeout is how long the response to a reset waits while its record is read and stored.
const skipTimeout = 10 * time.Second

// skippedBy reports whether an operator who moves the group to offset means to get it past the record that it is sick on.
// The group's offset may still be that of a dead letter before that record, so a move by one lands on it, not after it.
func (p *partition) skippedBy(offset int64) bool {
	passesDeadLetter := slices.ContainsFunc(p.SetAside, func(aside int64) bool { return aside < offset })
	return p.Alert == alertSick && (offset == p.Offset+1 || offset <= p.Offset && passesDeadLetter)
}

// isReadBy reports whether a client has started on any of the group's partitions.
func (g *group) isReadBy(client policy.Client) bool {
	for _, p := range g.partitions {
		if p.reader == client {
			return true
		}
	}
	return false
}

// skipCommand is what an operator types for that. It names the offset, since a group that has never committed has none to move from.
func skipCommand(group string, p *partition) string {
	return fmt.Sprintf("weir group reset %s --topic %s --partition %d --to %d", group, p.Topic, p.Index, p.Offset+1)
}

// skip keeps the record that a group is sick on as a dead letter, and leaves it out from then on. The group's lock is held.
func (w *Watcher) skip(ctx context.Context, g *watched, p *partition) (kept bool) {
	ctx, cancel := context.WithTimeout(ctx, skipTimeout)
	defer cancel()
	failure := dlq.Failure{
		Group: g.name, Topic: p.Topic, Partition: p.Index, Offset: p.Offset, ClientID: p.reader.ID, Principal: p.reader.Principal,
		Attempts: int32(p.limit()), Error: "the group kept failing on this record, and an operator moved it on",
	}
	id, err := w.keep(ctx, failure, p.rule, true)
	if err != nil {
		w.log.Error("cannot keep a record that an operator skipped; it is still in its topic", "group", g.name, "topic", p.Topic, "partition", p.Index, "offset", p.Offset, "error", err)
		return false
	}
	if id != (dlq.RecordID{}) {
		w.log.Warn("set a record that an operator skipped aside as a dead letter", "group", g.name, "topic", p.Topic, "partition", p.Index, "offset", p.Offset, "id", id)
	}
	g.setAside(p)
	return true
}
