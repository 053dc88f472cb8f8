package sock

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are the calls for sockets alone. read and writev would first pass through the kernel's checks for files.

func read(fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

func peek(fd uintptr) (int, syscall.Errno) {
	var one byte
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&one)), 1, unix.MSG_PEEK|unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

func peerClosed(fd uintptr) bool {
	asked := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	n, _ := unix.Poll(asked, 0)
	return n > 0 // a reset is always reported
}

// vectors is room for the kernel's view of the buffers.
type vectors []unix.Iovec

func (v *vectors) write(fd uintptr, bufs [][]byte) (int, syscall.Errno) {
	if len(bufs) == 1 {
		n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(bufs[0]))), uintptr(len(bufs[0])), unix.MSG_NOSIGNAL, 0, 0)
		return int(n), errno
	}
	list := (*v)[:0]
	for _, b := range bufs {
		list = append(list, unix.Iovec{Base: unsafe.SliceData(b)})
		list[len(list)-1].SetLen(len(b))
	}
	message := unix.Msghdr{Iov: &list[0]}
	message.SetIovlen(len(list))
	n, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	clear(list)
	*v = list
	return int(n), errno
}

// Cork holds back packets that are not full, until it is turned off. The peer is then woken less often.
func (c *Conn) Cork(on bool) {
	var value int32
	if on {
		value = 1
	}
	_ = c.raw.Control(func(fd uintptr) {
		_, _, _ = syscall.RawSyscall6(unix.SYS_SETSOCKOPT, fd, unix.IPPROTO_TCP, unix.TCP_CORK, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), 0)
	})
}
