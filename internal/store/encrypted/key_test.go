package encrypted

import (
	"bytes"
	"slices"
	"testing"
)

// FuzzSeal checks that a sealed text opens, and that no change to it or to its binding does.
func FuzzSeal(f *testing.F) {
	k := newKey(make([]byte, keyBytes))
	f.Add([]byte("batch"), []byte("entry"), uint(3), byte(1))
	f.Fuzz(func(t *testing.T, plain, binding []byte, at uint, flip byte) {
		sealed := k.seal(plain, binding)
		if opened, authentic := k.open(slices.Clone(sealed), binding); !authentic || !bytes.Equal(opened, plain) {
			t.Fatalf("%x became %x", plain, opened)
		}
		at %= uint(len(sealed))
		changed := slices.Clone(sealed)
		changed[at] ^= max(flip, 1)
		for _, damaged := range [][]byte{changed, slices.Clone(sealed[:at]), slices.Clone(plain)} {
			if _, authentic := k.open(damaged, binding); authentic {
				t.Errorf("a damaged text opens")
			}
		}
		if _, authentic := k.open(sealed, append(slices.Clone(binding), flip)); authentic {
			t.Error("a text opens under another binding")
		}
	})
}
