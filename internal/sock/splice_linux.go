package sock

import (
	"errors"
	"io"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// pipeBytes is the most that Linux gives a process without privileges, by default.
const pipeBytes = 1 << 20

// pipe carries spliced bytes between two sockets. It is empty whenever it is in the pool.
type pipe struct {
	ends    [2]int // to read from, and to write to
	cleanup runtime.Cleanup
}

var pipes sync.Pool

func takePipe() (*pipe, error) {
	if p, ok := pipes.Get().(*pipe); ok {
		return p, nil
	}
	p := &pipe{}
	if err := unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, pipeBytes) // a smaller one only takes more calls
	p.cleanup = runtime.AddCleanup(p, closeEnds, p.ends)
	return p, nil
}

func closeEnds(ends [2]int) {
	_ = unix.Close(ends[0])
	_ = unix.Close(ends[1])
}

// Splice moves the next n bytes of src to c inside the kernel, or copies them where it cannot.
// io.CopyN would splice as well, but with calls that are announced to the scheduler.
func (c *Conn) Splice(src *Conn, n int) error {
	p, err := takePipe()
	if err != nil {
		return c.copyFrom(src, n)
	}
	for n > 0 {
		held, err := src.splice("read", src.raw.Read, func(socket int) (from, to int) { return socket, p.ends[1] }, n)
		if err != nil {
			pipes.Put(p)
			if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) { // such as in a sandbox
				return c.copyFrom(src, n)
			}
			return err
		}
		for n -= held; held > 0; {
			sent, err := c.splice("write", c.raw.Write, func(socket int) (from, to int) { return p.ends[0], socket }, held)
			if err != nil {
				// What is left in the pipe must never reach another connection.
				p.cleanup.Stop()
				closeEnds(p.ends)
				return err
			}
			held -= sent
		}
	}
	pipes.Put(p)
	return nil
}

// splice moves between 1 and limit bytes, as soon as whenReady says that c's socket can.
func (c *Conn) splice(op string, whenReady func(func(uintptr) bool) error, ends func(socket int) (from, to int), limit int) (int, error) {
	var moved uintptr
	var errno syscall.Errno
	err := whenReady(func(socket uintptr) (done bool) {
		from, to := ends(int(socket))
		for errno = unix.EINTR; errno == unix.EINTR; {
			moved, _, errno = syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit), unix.SPLICE_F_NONBLOCK)
		}
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil || errno != 0:
		return 0, c.failure(op, err, errno)
	case moved == 0:
		return 0, io.EOF
	}
	return int(moved), nil
}
