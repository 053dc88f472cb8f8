package position

import (
	"fmt"
	"regexp"
)

// maxMarkable leaves room for a mark within the default of offset.metadata.max.bytes.
const maxMarkable = 4096 - len("|weir:2047:9223372036854775807")

// A mark ends the metadata of a commit that a sidecar has passed on. It has the decision's number and the offset, since a
// mirror copies metadata along with a translated offset, and two mirrors bring it back.
var anyMark = regexp.MustCompile(`\|weir:\d+:-?\d+$`)

func markOf(decision, offset int64) string { return fmt.Sprintf("|weir:%d:%d", decision, offset) }

// GroupOffset is what a cluster keeps of a group for one partition.
type GroupOffset struct {
	Offset   int64
	Epoch    int32
	Metadata string
}

// Mark returns the metadata to store for a commit that Lands.
func (l *Ledger) Mark(offset int64, metadata string) string {
	if !l.Checking() || len(metadata) > maxMarkable {
		return metadata
	}
	return metadata + markOf(l.decision.Number, offset)
}

// unmarked takes off any mark, and reports whether it was for this decision and offset, or there was no room for one.
func (o GroupOffset) unmarked(decision int64) (GroupOffset, bool) {
	mark := anyMark.FindString(o.Metadata)
	o.Metadata = o.Metadata[:len(o.Metadata)-len(mark)]
	return o, mark == markOf(decision, o.Offset) || len(o.Metadata) > maxMarkable
}
