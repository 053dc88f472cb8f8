package sock

import (
	"io"
	"testing"
)

func TestHangUpIsSeenBehindBytesAndLeavesTheWayBackOpen(t *testing.T) {
	a, b := pair(t)
	_, _ = b.Write([]byte("x"))
	if HungUp(a) {
		t.Fatal("bytes count as a hang-up")
	}
	go HangUp(b)
	if !a.AwaitHangUp() || !HungUp(a) {
		t.Fatal("the hang-up is not seen")
	}
	_, _ = a.Write([]byte("y"))
	a.Close()
	if back, _ := io.ReadAll(io.LimitReader(b, 1)); string(back) != "y" {
		t.Errorf("got %q", back)
	}
}
