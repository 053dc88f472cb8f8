package dev

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/sock"
)

const anyPort = "127.0.0.1:0"

// port is an address that a stack holds from its start to its end, so that nothing else takes it while a broker is down.
// Without a taker it resets every connection.
type port struct {
	listener net.Listener
	taker    atomic.Pointer[func(net.Conn)]
	serving  sync.WaitGroup
}

// openPort takes addr. Unless that is fixed, any free port will do in its place.
func openPort(ctx context.Context, addr string, fixed bool) (*port, error) {
	listener, err := sock.Listen(ctx, cmp.Or(addr, anyPort), "--broker-ports")
	if err != nil && !fixed {
		listener, err = sock.Listen(ctx, anyPort, "--broker-ports")
	}
	if err != nil {
		return nil, err
	}
	p := &port{listener: listener}
	p.serving.Go(p.accept)
	return p, nil
}

func (p *port) addr() string { return p.listener.Addr().String() }

func (p *port) accept() {
	for {
		conn, err := p.listener.Accept()
		switch take := p.taker.Load(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // out of descriptors, most likely
		case take == nil:
			reset(conn)
		default:
			p.serving.Go(func() { (*take)(conn) })
		}
	}
}

func reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}

// close waits for the takers, which must have been told to end.
func (p *port) close() {
	_ = p.listener.Close()
	p.serving.Wait()
}

// lease is a port as a listener that can be closed while the port stays held.
type lease struct {
	port    *port
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (p *port) lease() net.Listener {
	l := &lease{port: p, conns: make(chan net.Conn), closed: make(chan struct{})}
	p.taker.Store(new(func(conn net.Conn) {
		select {
		case l.conns <- conn:
		case <-l.closed:
			reset(conn)
		}
	}))
	return l
}

func (l *lease) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *lease) Addr() net.Addr { return l.port.listener.Addr() }

func (l *lease) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}
