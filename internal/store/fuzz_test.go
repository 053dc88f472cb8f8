package store

import (
	"bytes"
	"reflect"
	"testing"
	"time"
)

// FuzzEntry checks that a payload which decodes means the same when it is written again.
func FuzzEntry(f *testing.F) {
	versions := appendVersions(nil, []Version{{Ordinal: 1, Replaced: time.Unix(1, 0), Batch: []byte("earlier")}})
	f.Add(append([]byte("batch"), versions...), int32(5), int32(len(versions)), false)
	f.Add(make([]byte, 5+SealBytes), int32(5), int32(0), true)
	f.Fuzz(func(t *testing.T, payload []byte, size, earlier int32, sealed bool) {
		m := Meta{Bytes: size, EarlierBytes: earlier}
		if sealed {
			m.KeyID = 1
		}
		e, err := DecodeEntry(m, payload)
		if err != nil {
			return
		}
		m.EarlierBytes = int32(len(appendVersions(nil, e.Earlier)))
		again, err := DecodeEntry(m, e.Payload())
		if err != nil || !bytes.Equal(again.Batch, e.Batch) || !bytes.Equal(again.Seal, e.Seal) || !reflect.DeepEqual(again.Earlier, e.Earlier) {
			t.Errorf("%+v became %+v: %v", e, again, err)
		}
	})
}

// FuzzNotes does the same for receipts and lists of records.
func FuzzNotes(f *testing.F) {
	runs := []Run{{Source: sampleMeta.ID, First: 2, Count: 3}, {Source: FirstEntryID(time.Unix(1, 0)), Count: 1}}
	receipt := NewReceiptNote(time.Unix(1, 0), Ref{})
	receipt.AddDelivery(&Delivery{Parts: []DeliveryPart{{Runs: runs}}})
	f.Add(receipt.Body)
	f.Add(NewRunsNote("", runs).Body)
	f.Fuzz(func(t *testing.T, body []byte) {
		if runs, err := DecodeRunsNote(Note{Body: body}); err == nil {
			if again, err := DecodeRunsNote(NewRunsNote("", runs)); err != nil || !reflect.DeepEqual(again, runs) {
				t.Errorf("%+v became %+v: %v", runs, again, err)
			}
		}
		deliveries, err := DecodeReceiptNote(Note{Body: body})
		if err != nil {
			return
		}
		note := NewReceiptNote(time.Unix(1, 0), Ref{})
		for i := range deliveries {
			note.AddDelivery(&deliveries[i])
		}
		if again, err := DecodeReceiptNote(note); err != nil || !reflect.DeepEqual(again, deliveries) {
			t.Errorf("%+v became %+v: %v", deliveries, again, err)
		}
	})
}
