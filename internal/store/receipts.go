package store

import (
	"fmt"
	"time"
)

// Receipt says where and when an entry's records were written.
type Receipt struct {
	Cluster   string
	Partition Partition
	Offset    int64 // of the first record, which the others follow; negative if the broker did not say
	Time      time.Time
	// Deltas has each record's distance from Offset, once some of the records have been purged.
	Deltas []int32
}

// OffsetOf returns the offset of record i, or -1 if that is not known.
func (r *Receipt) OffsetOf(i int) int64 {
	if r.Offset < 0 {
		return -1
	}
	return r.Offset + int64(r.delta(i))
}

func (r *Receipt) delta(i int) int32 {
	if i < len(r.Deltas) {
		return r.Deltas[i]
	}
	return int32(i)
}

// of returns the receipt for some of the records. r may be nil.
func (r *Receipt) of(picks []int) *Receipt {
	if r == nil {
		return nil
	}
	part := *r
	part.Deltas = make([]int32, len(picks))
	for n, i := range picks {
		part.Deltas[n] = r.delta(i)
	}
	return &part
}

// Delivery is the receipt for one batch that an outbox has delivered. It outlasts the entries, and holds nothing
// that comes from their records' contents: the batch's Identity is enough to know the records in the log.
type Delivery struct {
	Receipt
	Identity Identity
	// Parts name the batch's records, in their order.
	Parts []DeliveryPart
}

// Placed reports whether Parts name all of Identity's records, so that each one's sequence is known.
// They do not if the rest of the batch was purged, and nothing told any more where these records were in it.
func (d *Delivery) Placed() bool {
	named := int32(0)
	for i := range d.Parts {
		for _, run := range d.Parts[i].Runs {
			named += run.Count
		}
	}
	return named >= d.Identity.Records
}

// DeliveryPart is neighbouring records of a batch that have the same labels.
type DeliveryPart struct {
	Labels
	Runs []Run
}

// Labels are what a filter can ask of a record that has gone.
type Labels struct {
	Own             Partition
	Team, Principal string
	Reason          Reason
	InDoubt, Replay bool
	// Returned says that the record went back to the partition in which a consumer had failed on it, at OriginalOffset.
	Returned       bool
	OriginalOffset int64
}

// Add names the first count records of an entry as the batch's next.
func (d *Delivery) Add(m *Meta, count int32) {
	labels := Labels{Own: m.Own(), Team: m.Team, Principal: m.Principal, Reason: m.Reason, InDoubt: m.InDoubt, Replay: m.Replay}
	if m.Consumed != nil && m.Own() == m.Partition {
		labels.Returned, labels.OriginalOffset = true, m.Consumed.Offset
	}
	if n := len(d.Parts); n == 0 || d.Parts[n-1].Labels != labels {
		d.Parts = append(d.Parts, DeliveryPart{Labels: labels})
	}
	part := &d.Parts[len(d.Parts)-1]
	part.Runs = m.AppendRuns(part.Runs, count)
}

// ReceiptPrefix starts the keys of the notes that hold deliveries. They sort by the time of their commit.
const ReceiptPrefix = "receipt/"

// FirstReceiptKey is below the key of every note of deliveries from t on, and above all earlier ones.
func FirstReceiptKey(t time.Time) string { return ReceiptPrefix + FirstEntryID(t).String() }

// NewReceiptNote starts the note for the deliveries that one commit confirms. first is an entry that the commit changes, which makes the key unique.
func NewReceiptNote(now time.Time, first Ref) Note {
	return Note{Key: fmt.Sprintf("%s/%s-%d", FirstReceiptKey(now), first.ID, first.Revision), Body: append(make([]byte, 0, 256), Format1)}
}

// AddDelivery adds to a note that NewReceiptNote has started.
//
//	version u8 | (scope | producer | sequence | records | from | partition | offset | time |
//	              count | (own partition | team | principal | reason | flags u8 | original offset, if returned | runs)...)...
func (n *Note) AddDelivery(d *Delivery) {
	id := &d.Identity
	b := appendNumbers(appendProducer(appendScope(n.Body, id.Scope), id.Producer), int64(id.Sequence), int64(id.Records), id.From)
	b = appendTime(appendNumbers(appendPartition(b, d.Partition), d.Offset), d.Time)
	b = appendNumbers(b, int64(len(d.Parts)))
	for _, part := range d.Parts {
		b = appendText(appendText(appendText(appendPartition(b, part.Own), part.Team), part.Principal), string(part.Reason))
		b = append(b, flags(part.InDoubt, part.Replay, part.Returned))
		if part.Returned {
			b = appendNumbers(b, part.OriginalOffset)
		}
		b = appendRuns(b, part.Runs)
	}
	n.Body = b
}

// DecodeReceiptNote reads what AddDelivery wrote.
func DecodeReceiptNote(note Note) (deliveries []Delivery, err error) {
	f := readFields(note.Body)
	for len(f.data) > 0 {
		id := Identity{Scope: f.scope(), Producer: f.producer(), Sequence: f.int32(), Records: f.int32(), From: f.number()}
		d := Delivery{Identity: id, Receipt: Receipt{Cluster: id.Scope.ClusterID, Partition: f.partition(), Offset: f.number(), Time: f.time()}}
		d.Parts = make([]DeliveryPart, f.count())
		for i := range d.Parts {
			part := &d.Parts[i]
			part.Labels = Labels{Own: f.partition(), Team: f.text(), Principal: f.text(), Reason: Reason(f.text())}
			f.flags(&part.InDoubt, &part.Replay, &part.Returned)
			if part.Returned {
				part.OriginalOffset = f.number()
			}
			part.Runs = f.runs()
		}
		deliveries = append(deliveries, d)
	}
	return deliveries, f.end("receipt")
}
