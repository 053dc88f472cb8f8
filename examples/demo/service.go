package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// service is a running examples/checkout, and the payments that it was given.
type service struct {
	cmd      *exec.Cmd
	payments io.WriteCloser
	outcomes *bufio.Scanner
	sent     []string
	failed   int
}

func startService(ctx context.Context, binary, bootstrap string) (*service, error) {
	cmd := exec.CommandContext(ctx, binary, "-bootstrap", bootstrap, "-topic", topic)
	cmd.Stderr = os.Stderr
	payments, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	outcomes, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &service{cmd: cmd, payments: payments, outcomes: bufio.NewScanner(outcomes)}, cmd.Start()
}

// send has the service send one phase's payments, and prints what it was told.
func (s *service) send() error {
	var delivered, stored, failed int
	for range perPhase {
		payment := fmt.Sprintf(`{"payment":%d,"cents":1999}`, len(s.sent)+1)
		s.sent = append(s.sent, payment)
		if _, err := fmt.Fprintln(s.payments, payment); err != nil || !s.outcomes.Scan() {
			return errors.New("the service has stopped")
		}
		var offset int64
		switch _, err := fmt.Sscanf(s.outcomes.Text(), "sent at offset %d", &offset); {
		case err != nil:
			failed++
		case offset < 0: // a record in custody has no offset yet
			stored++
		default:
			delivered++
		}
	}
	s.failed += failed
	fmt.Printf("   %d sends: %d delivered, %d kept by the sidecar, %d failed\n", perPhase, delivered, stored, failed)
	return nil
}

func (s *service) close() {
	s.payments.Close()
	if err := s.cmd.Wait(); err != nil {
		fmt.Fprintln(os.Stderr, "the service:", err)
	}
}
