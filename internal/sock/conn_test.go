package sock

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

func pair(t *testing.T) (a, b *Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	dialled, err := Dial(t.Context(), listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialled.Close(); accepted.Close() })
	return dialled.(*Conn), NewConn(accepted.(*net.TCPConn))
}

func TestAConnKeepsTheContractOfPackageNet(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b := pair(t)
		return a, b, func() { a.Close(); b.Close() }, nil
	})
}

func TestErrorsCanBeToldApart(t *testing.T) {
	a, b := pair(t)
	var one [1]byte
	_ = a.SetReadDeadline(time.Unix(1, 0))
	if _, err := a.Read(one[:]); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("past the deadline:", err)
	}
	_ = a.SetReadDeadline(time.Time{})
	_ = b.SetLinger(0)
	b.Close()
	if _, err := a.Read(one[:]); !errors.Is(err, syscall.ECONNRESET) {
		t.Error("after a reset:", err)
	}
	if _, err := a.Write(one[:]); !errors.Is(err, syscall.EPIPE) {
		t.Error("writing after a reset:", err)
	}
	if _, err := TryWrite(b, [][]byte{one[:]}); !errors.Is(err, net.ErrClosed) {
		t.Error("after Close:", err)
	}
}

func TestWhatTryWriteLeavesIsWrittenInOrder(t *testing.T) {
	a, b := pair(t)
	_ = a.SetWriteBuffer(64 << 10)
	source := rand.NewChaCha8([32]byte{})
	var bufs [][]byte
	for i := range 3 * maxVectors {
		bufs = append(bufs, make([]byte, i%3*rand.New(source).IntN(10_000)))
		_, _ = source.Read(bufs[i])
	}
	want := slices.Concat(bufs...)
	rest, err := TryWrite(a, bufs)
	if err != nil || len(rest) == 0 {
		t.Fatalf("with nobody reading, %d buffers are left, and the error is %v", len(rest), err)
	}
	written := make(chan error)
	go func() { written <- errors.Join(Write(a, rest), a.Close()) }()
	got, err := io.ReadAll(b)
	if err = errors.Join(err, <-written); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes of %d, and the error %v", len(got), len(want), err)
	}
}

func TestASpliceMovesItsOwnBytesAndNoOthers(t *testing.T) {
	for _, move := range []func(dst, src *Conn, n int) error{(*Conn).Splice, (*Conn).copyFrom} {
		// One that fails to write leaves bytes behind.
		feed, src := pair(t)
		gone, _ := pair(t)
		gone.Close()
		_, _ = feed.Write([]byte("somebody else's"))
		if err := move(gone, src, 10); !errors.Is(err, net.ErrClosed) {
			t.Fatal("to a closed connection:", err)
		}

		feed, src = pair(t)
		dst, sink := pair(t)
		_ = dst.SetWriteBuffer(64 << 10)
		want := make([]byte, 5<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		go func() {
			_ = Write(feed, [][]byte{want, []byte("next")})
			feed.Close()
		}()
		moved := make(chan error)
		go func() { moved <- errors.Join(move(dst, src, len(want)), dst.Close()) }()
		got, err := io.ReadAll(sink)
		if err = errors.Join(err, <-moved); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %d bytes of %d, and the error %v", len(got), len(want), err)
		}
		dst, _ = pair(t)
		if err := move(dst, src, len("next")+1); !errors.Is(err, io.EOF) {
			t.Error("past the end of the source:", err)
		}
	}
}

func TestPeekSeesBytesAndACloseAndTakesNothing(t *testing.T) {
	a, b := pair(t)
	if waiting, gone := Peek(a); waiting || gone {
		t.Errorf("at rest: waiting %v, gone %v", waiting, gone)
	}
	b.Cork(true)
	_, _ = b.Write([]byte("xy"))
	b.Cork(false)
	var one [1]byte
	_, _ = a.Read(one[:])
	b.Close()
	if waiting, gone := Peek(a); !waiting || gone {
		t.Errorf("with a byte: waiting %v, gone %v", waiting, gone)
	}
	if rest, err := io.ReadAll(a); string(rest) != "y" || err != nil {
		t.Errorf("got %q and %v", rest, err)
	}
	if waiting, gone := Peek(a); waiting || !gone {
		t.Errorf("after a close: waiting %v, gone %v", waiting, gone)
	}
}

func TestReadsAndWritesAllocateNothing(t *testing.T) {
	a, b := pair(t)
	message, bufs := make([]byte, 100), make([][]byte, 2)
	allocations := testing.AllocsPerRun(100, func() {
		bufs[0], bufs[1] = message[:30], message[30:]
		_, errWrite := TryWrite(a, bufs)
		if _, err := io.ReadFull(b, message); err != nil || errWrite != nil {
			t.Fatal(err, errWrite)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
