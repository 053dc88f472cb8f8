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
