package sock

import (
	"bufio"
	"net"
	"sync"
)

// TryWrite writes as much as the socket takes without waiting and returns the rest,
// which shares bufs. Unless conn is a bare Conn, it writes nothing.
func TryWrite(conn net.Conn, bufs [][]byte) ([][]byte, error) {
	bare, ok := conn.(*Conn)
	if !ok {
		return bufs, nil
	}
	bare.writing.Lock()
	defer bare.writing.Unlock()
	return bare.write(bufs, false)
}

// joiners gather small buffers into full TLS records.
var joiners = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

// Write writes all of bufs, waiting as needed. It may change the elements of bufs.
func Write(conn net.Conn, bufs [][]byte) error {
	if bare, ok := conn.(*Conn); ok {
		bare.writing.Lock()
		defer bare.writing.Unlock()
		_, err := bare.write(bufs, true)
		return err
	}
	joiner := joiners.Get().(*bufio.Writer)
	joiner.Reset(conn)
	for _, b := range bufs {
		_, _ = joiner.Write(b) // Flush reports the first error
	}
	err := joiner.Flush()
	joiner.Reset(nil)
	joiners.Put(joiner)
	return err
}
