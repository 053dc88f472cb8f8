package store

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"
)

func TestReceiptsAndNamesAreReadAsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var runs []Run
	for range 500 {
		source := FirstEntryID(time.UnixMicro(random.Int64N(1 << random.IntN(57))))
		source[len(source)-1] = byte(random.IntN(2))
		runs = append(runs, Run{Source: source, First: random.Int32(), Count: random.Int32()})
	}
	where := Partition{Topic: "orders", Index: 3}
	want := []Delivery{{
		Receipt:  Receipt{Cluster: "one", Partition: where, Offset: -1, Time: time.Unix(7, 8)},
		Identity: Identity{Scope: Scope{ClusterID: "one", TopicID: [16]byte{9}}, Producer: Producer{ID: 5, Epoch: 1}, Sequence: 2, Records: 3, From: 4},
		Parts:    []DeliveryPart{{Labels{Own: where, Team: "t", Principal: "p", Reason: ReasonSpooled, Replay: true}, runs}},
	}}
	note := NewReceiptNote(time.Now(), Ref{})
	note.AddDelivery(&want[0])
	if got, err := DecodeReceiptNote(note); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	note.Body = note.Body[:len(note.Body)-1]
	if _, err := DecodeReceiptNote(note); err == nil {
		t.Error("a receipt that is cut short decodes")
	}
}

func TestAPartOfAPartKeepsItsRecordsOffsets(t *testing.T) {
	part := (&Receipt{Offset: 40}).of([]int{1, 3, 4}).of([]int{1, 2})
	m, err := DecodeMeta(AppendMeta(nil, &Meta{Receipt: part}))
	if err != nil || m.Receipt.OffsetOf(0) != 43 || m.Receipt.OffsetOf(1) != 44 {
		t.Errorf("got %+v, %v", m.Receipt, err)
	}
}
