package inflight

import (
	"reflect"
	"testing"
)

// FuzzDecode checks that a state which decodes has its ranges in order, and means the same when it is written again.
func FuzzDecode(f *testing.F) {
	var seed Stored
	seed.Owner, seed.Start = "leader", 5
	seed.Ranges = []Range{{First: 5, Last: 7, Deliveries: 2}, {First: 9, Last: 9, Done: true}}
	seed.Epochs = []Epoch{{Number: 1, First: 0, End: 10}}
	f.Add(seed.AppendTo(nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		s, err := Decode(encoded)
		if err != nil {
			return
		}
		for i, r := range s.Ranges {
			if r.Deliveries < 0 || i > 0 && r.First <= s.Ranges[i-1].Last {
				t.Errorf("read %+v", s)
			}
		}
		if again, err := Decode(s.AppendTo(nil)); err != nil || !reflect.DeepEqual(again, s) {
			t.Errorf("%+v became %+v: %v", s, again, err)
		}
	})
}
