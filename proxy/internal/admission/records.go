package admission

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/policy"
)

func looksInside(rule *policy.Rule, batch wire.Batch) bool {
	mayBeTooLarge := rule.MaxRecordBytes > 0 && (batch.Codec() != wire.CodecNone || int64(len(batch)) > rule.MaxRecordBytes)
	return mayBeTooLarge || rule.Records.Any() || rule.Dedupe != nil
}

// inspect fills in the verdict's invalid records and message IDs, or else says why it cannot yet.
func (g *Gate) inspect(a *arrival, v *Verdict) {
	g.decoders <- struct{}{}
	defer func() { <-g.decoders }()

	found := findings{rule: recordRule{Rule: a.rule, topic: a.topic}}
	if a.rule.Records.Schema.Any() || a.rule.Dedupe != nil && a.rule.Dedupe.Field != "" {
		found.rule.schemas = g.opts.Schemas.Session(a.arrived)
	}
	if err := a.batch.ScanRecords(wire.MaxDecompressed, found.visit); err != nil {
		message := "the batch cannot be decoded: " + err.Error()
		if errors.Is(err, wire.ErrTooLarge) {
			message = fmt.Sprintf("the batch decompresses to more than the limit of %s or %d records; send smaller batches",
				yamlfile.FormatSize(wire.MaxDecompressed), wire.MaxBatchRecords)
		}
		v.Invalid = []Invalid{{Index: -1, Message: message}}
		a.series.add(invalid, int64(a.batch.Count()))
		return
	}
	// One invalid record settles a batch under reject, whatever the others are.
	if found.pending != nil && (len(found.invalid) == 0 || a.rule.OnInvalid != policy.Reject) {
		v.Unchecked = found.pending
		return
	}
	v.Invalid, v.MessageIDs = found.invalid, found.ids
	a.series.add(invalid, int64(len(found.invalid)))
	a.series.add(withoutID, found.withoutID)
	a.flow.withoutID.Add(found.withoutID)
}

// findings is what a rule makes of the records seen so far.
type findings struct {
	rule recordRule

	seen      int
	invalid   []Invalid
	ids       []store.MessageID
	withoutID int64
	pending   error // why the first record without a verdict has none
}

func (f *findings) visit(r *wire.Record) {
	var id store.MessageID
	err := f.rule.check(r)
	if err == nil && f.rule.Dedupe != nil {
		id, err = f.rule.messageID(r)
	}
	switch {
	case err == nil:
		if f.rule.Dedupe != nil && id == (store.MessageID{}) {
			f.withoutID++
		}
	case schema.Pending(err) != nil:
		f.pending = cmp.Or(f.pending, err)
	default:
		message := err.Error()
		if n := len(f.invalid); n > 0 && f.invalid[n-1].Message == message {
			message = f.invalid[n-1].Message // a flood of records with one fault shares one string
		}
		f.invalid = append(f.invalid, Invalid{Index: f.seen, Message: message})
	}
	f.seen++
	if f.rule.Dedupe != nil {
		f.ids = append(f.ids, id)
	}
}

func describeInvalid(invalid []Invalid, batch wire.Batch) string {
	first := invalid[0]
	if first.Index < 0 {
		return first.Message
	}
	return fmt.Sprintf("%d of its %d records are invalid, the first at index %d: %s", len(invalid), batch.Count(), first.Index, first.Message)
}
