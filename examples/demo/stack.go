package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// stack is a `weir dev` in a scratch folder.
type stack struct {
	ctx           context.Context
	binary, dir   string
	listen, admin string
	stop          context.CancelFunc
	exited        chan struct{}
}

func startStack(ctx context.Context, binary string) (*stack, error) {
	binary, err := filepath.Abs(binary) // some commands run in the scratch folder
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "weir-demo-")
	if err != nil {
		return nil, err
	}
	s := &stack{binary: binary, dir: dir, exited: make(chan struct{})}
	s.ctx, s.stop = context.WithCancel(ctx)
	config := filepath.Join(dir, "proxy.yaml")
	err = errors.Join(
		freeAddrs(&s.listen, &s.admin),
		os.Mkdir(filepath.Join(dir, "policies"), 0o700),
		os.WriteFile(filepath.Join(dir, "policies", "payments.yaml"), []byte(policy), 0o600),
		os.WriteFile(config, []byte("data_dir: data\npolicies: policies\n"), 0o600),
	)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}

	var logs bytes.Buffer
	dev := exec.CommandContext(s.ctx, binary, "dev", "--config", config, "--listen", s.listen, "--admin", s.admin)
	dev.Stderr = &logs
	go func() {
		defer close(s.exited)
		fmt.Fprintln(&logs, dev.Run())
	}()
	if err := s.waitListening(); err != nil {
		s.close()
		return nil, fmt.Errorf("%w:\n%s", err, &logs)
	}
	return s, nil
}

// waitListening is enough, since a sidecar holds early requests until it can respond.
func (s *stack) waitListening() error {
	for {
		if conn, err := net.DialTimeout("tcp", s.listen, time.Second); err == nil {
			return conn.Close()
		}
		select {
		case <-s.exited:
			return errors.New("weir dev did not start")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func freeAddrs(addrs ...*string) error {
	for _, addr := range addrs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close() // only at the end, so that the ports differ
		*addr = listener.Addr().String()
	}
	return nil
}

func (s *stack) close() {
	s.stop()
	<-s.exited
	if err := os.RemoveAll(s.dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

// weir runs a command and returns its standard output.
func (s *stack) weir(args ...string) (string, error) {
	output, err := exec.CommandContext(s.ctx, s.binary, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("weir %s: %w\n%s", strings.Join(args, " "), err, exit.Stderr)
	}
	return string(output), err
}

// show returns an action that runs an admin command and prints it with its output.
func (s *stack) show(command string) func() error {
	return s.showAs("weir "+command, s.binary, append(strings.Fields(command), "--admin", s.admin)...)
}

func (s *stack) showShell(line string) func() error { return s.showAs(line, "sh", "-c", line) }

func (s *stack) showAs(shown, program string, args ...string) func() error {
	return func() error {
		cmd := exec.CommandContext(s.ctx, program, args...)
		cmd.Dir = s.dir
		output, err := cmd.CombinedOutput()
		fmt.Print(indent("$ " + shown + "\n" + string(output)))
		return err
	}
}

func (s *stack) beginOutage() error {
	_, err := s.weir("dev", "outage", "10m", "--admin", s.admin)
	return err
}

func (s *stack) endOutage() error {
	_, err := s.weir("dev", "fault", "clear", "--admin", s.admin)
	return err
}

// waitDelivered only watches: it returns once the sidecar's store is empty.
func (s *stack) waitDelivered() error {
	for {
		pending, err := s.weir("dlq", "list", "--json", "--admin", s.admin)
		if err != nil || pending == "" {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
