package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/httpapi"
)

const probeEvery = 3 * time.Second

// sidecar is one address of the fleet. It is silent from a probe that fails until one that succeeds, and no page waits for it
// meanwhile. Probes carry no token.
type sidecar struct {
	api     *httpapi.Client
	timeout time.Duration
	log     *slog.Logger
	forget  func() // ends its probes

	readingPolicy atomic.Bool

	mu    sync.Mutex
	known known
}

// known is what outlasts a sidecar's responses.
type known struct {
	service, host string           // from the last status that anybody got
	policy        *describedPolicy // may be nil, or of another version
	silence       error
	silentSince   time.Time
}

func (s *sidecar) as(caller Caller) *httpapi.Client {
	return s.api.As(caller.Token, caller.Claimed, caller.ReadOnly)
}

func (s *sidecar) state() known {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

func (s *sidecar) setName(service, host string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known.service, s.known.host = service, host
}

func (s *sidecar) setPolicy(policy *describedPolicy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known.policy = policy
}

func (s *sidecar) keepProbing(ctx context.Context) {
	for {
		began := time.Now().UTC()
		err := s.probe(ctx, s.timeout)
		if ctx.Err() != nil {
			return
		}
		s.probed(began, err)
		if !sleep(ctx, probeEvery/2+rand.N(probeEvery)) { // spread out, so that no page meets all probes at once
			return
		}
	}
}

func (s *sidecar) probed(began time.Time, err error) {
	s.mu.Lock()
	changed := (err == nil) != (s.known.silence == nil)
	s.known.silence = err
	if changed {
		s.known.silentSince = began
	}
	s.mu.Unlock()
	if changed && err != nil {
		s.log.Warn("a sidecar does not respond", "address", s.api.Address(), "error", err)
	} else if changed {
		s.log.Info("a sidecar responds again", "address", s.api.Address())
	}
}

func (s *sidecar) probe(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := s.api.Open(ctx, http.MethodGet, "/healthz", nil, nil)
	if err == nil {
		defer body.Close()
		_, err = io.Copy(io.Discard, io.LimitReader(body, 1<<10))
	}
	return explainTimeout(err, timeout)
}

func explainTimeout(err error, timeout time.Duration) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no response in %s", timeout)
	}
	return err
}

// whileThere runs a call that may rightly take long, such as a search. It gives up once a probe goes unanswered for timeout.
func whileThere[T any](ctx context.Context, s *sidecar, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for sleep(watched, timeout/3) {
			began := time.Now().UTC()
			if err := s.probe(watched, timeout); err != nil && watched.Err() == nil {
				s.probed(began, err) // so that the next page does not wait too
				cancel(err)
			}
		}
	}()
	result, err := call(watched)
	if err != nil && watched.Err() != nil && ctx.Err() == nil {
		err = context.Cause(watched)
	}
	return result, err
}
