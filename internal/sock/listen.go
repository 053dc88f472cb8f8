package sock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
)

// Listen opens a TCP port. Its errors are one line that names the remedy; setting is the flag or key that gave addr.
func Listen(ctx context.Context, addr, setting string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("cannot listen on %s: %w; stop the program that uses it, or change %s", addr, syscall.EADDRINUSE, setting)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("cannot listen on %s: %w; give %s an address of this machine", addr, syscall.EADDRNOTAVAIL, setting)
	case errors.Is(err, syscall.EACCES):
		return nil, fmt.Errorf("cannot listen on %s: %w; give %s a port above 1023", addr, syscall.EACCES, setting)
	}
	return nil, fmt.Errorf("cannot listen on %s: %w; check %s", addr, err, setting)
}
