package position

import "testing"

// FuzzMark checks that a client gets its own metadata back, and that a mark vouches only for its decision and offset.
func FuzzMark(f *testing.F) {
	f.Add("", uint16(1), int64(7))
	f.Add("own|weir:1:7", uint16(2), int64(-1))
	f.Fuzz(func(t *testing.T, metadata string, number uint16, offset int64) {
		if len(metadata) > maxMarkable {
			return
		}
		decision := int64(number)
		stored := GroupOffset{Offset: offset, Metadata: metadata + markOf(decision, offset)}
		if got, vouched := stored.unmarked(decision); !vouched || got.Metadata != metadata {
			t.Errorf("%q became %q, vouched for: %v", metadata, got.Metadata, vouched)
		}
		_, forNext := stored.unmarked(decision + 1)
		stored.Offset++
		if _, translated := stored.unmarked(decision); forNext || translated {
			t.Errorf("%q vouches for another decision or offset", stored.Metadata)
		}
	})
}
