package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/proxy/internal/position"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// decideTimeout bounds the one step that a caller cannot interrupt.
const decideTimeout = 15 * time.Second

// Why a request has moved nothing.
var (
	ErrBadRequest = errors.New("bad request")
	ErrRefused    = errors.New("nothing was moved")
)

// Options configure a Service. All are required.
type Options struct {
	Switch *standby.Switch
	// Target describes a side as the sidecar knows it now.
	Target   func(standby.Side) Target
	Held     func() []httpapi.HeldConsumer
	Checking func() bool // whether consumers' positions are checked
	Release  func(context.Context, position.Release) error
	// InDoubt counts this sidecar's records that a cluster may have, which is no longer active.
	InDoubt func() int64
	// OnBoth counts those that have gone to the active cluster all the same.
	OnBoth func() int64
	Logger *slog.Logger
}

// Service conducts switches, and shows the fleet. It is safe for concurrent use.
type Service struct {
	Options
	switching atomic.Pointer[httpapi.Switching] // nil unless this sidecar conducts one
}

// New returns a Service.
func New(options Options) *Service { return &Service{Options: options} }

// move is one request for a switch.
type move struct {
	*Service
	request httpapi.FailoverRequest
	to      standby.Side
	by      string
	from    *standby.State // in force when the request arrived
	shown   *httpapi.Switching
	checker *checker
}

// Move checks the target and, unless the request is a dry run, moves the fleet there. Until it decides, ctx can end it with nothing moved.
func (s *Service) Move(ctx context.Context, request httpapi.FailoverRequest, by string) (httpapi.FailoverResult, error) {
	m := &move{Service: s, request: request, by: by, from: s.Switch.State()}
	result := httpapi.FailoverResult{Decision: DecisionOf(m.from.Decision), Findings: []httpapi.Finding{}}
	if err := m.validate(); err != nil {
		return result, err
	}
	if err := m.conflict(); errors.Is(err, ErrRefused) {
		return result, err
	}
	if m.from.Active() == m.to {
		return result, nil
	}
	target := s.Target(m.to)
	target.SkipTopics = request.SkipTopics
	target.SourceLost = target.SourceLost || request.NoWait
	var err error
	m.checker, err = newChecker(target)
	if err != nil {
		return result, err
	}
	defer m.checker.close()
	defer m.hide()

	m.show("checking the " + m.to.String())
	m.checker.run(ctx)
	result.Planned = !request.NoWait && m.checker.sourceErr == nil
	if request.DryRun {
		reports, _ := s.Switch.Reports(ctx) // a cluster that cannot be read is a finding already
		m.checker.findHidden(ctx, reports)
		m.checker.checkMirror(ctx)
		result.Findings = m.checker.findings
		return result, nil
	}
	decision, err := m.carryOut(ctx, result.Planned)
	result.Findings = m.checker.findings
	if errors.Is(err, standby.ErrAlreadyActive) { // somebody else wanted the same
		result.Decision, result.Planned = DecisionOf(s.Switch.State().Decision), false
		return result, nil
	}
	if err != nil {
		return result, err
	}
	result.Moved, result.Decision = true, DecisionOf(decision)
	return result, nil
}

func (m *move) validate() (err error) {
	m.to, err = standby.ParseSide(m.request.To)
	if err != nil {
		return fmt.Errorf("%w: to must be primary or standby", ErrBadRequest)
	}
	if m.request.Timeout <= 0 || m.request.Timeout > httpapi.MaxFailoverTimeout {
		return fmt.Errorf("%w: timeout must be above zero and at most %s", ErrBadRequest, httpapi.MaxFailoverTimeout)
	}
	if m.request.NoWait && m.request.OnlyPlanned {
		return fmt.Errorf("%w: no_wait and only_planned exclude each other", ErrBadRequest)
	}
	for _, pattern := range m.request.SkipTopics {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return fmt.Errorf("%w: %.100q is no pattern of topics, such as 'logs.*'", ErrBadRequest, pattern)
		}
	}
	return nil
}

// conflict says how another operator has got ahead. A switch that does not wait may overtake a planned one.
func (m *move) conflict() error {
	now := m.Switch.State()
	expected := m.from.Number
	if m.request.After != nil {
		expected = *m.request.After
	}
	switch {
	case now.Number != expected && now.Active() != m.to:
		return fmt.Errorf("%w: decision %d by %s has made the %s active meanwhile", ErrRefused, now.Number, cmp.Or(now.By, "nobody"), now.Active())
	case now.Number != m.from.Number:
		return standby.ErrAlreadyActive
	case m.checker != nil: // this switch is under way, so a hold may be its own
	case now.Hold != nil && now.Active() == m.to:
		return fmt.Errorf("%w: the %s is active, but %s is moving the fleet away from it; have them stop, or run this again afterwards", ErrRefused, m.to, now.Hold.By)
	}
	return nil
}

func (m *move) carryOut(ctx context.Context, planned bool) (standby.Decision, error) {
	if ctx.Err() != nil {
		return standby.Decision{}, m.interrupted(ctx)
	}
	if err := m.failedChecks(); err != nil {
		return standby.Decision{}, err
	}
	if !planned && m.request.OnlyPlanned {
		return standby.Decision{}, fmt.Errorf("%w: the %s does not respond, so the switch cannot wait for the mirror: %w", ErrRefused, m.to.Other(), m.checker.sourceErr)
	}
	if hold := m.Switch.State().Hold; planned && hold != nil {
		return standby.Decision{}, fmt.Errorf("%w: %w, by %s", ErrRefused, standby.ErrHeld, hold.By)
	}
	if planned {
		release, err := m.prepare(ctx)
		defer release()
		if err != nil {
			return standby.Decision{}, err
		}
	}
	if err := m.conflict(); err != nil {
		return standby.Decision{}, err
	}
	m.show("deciding")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), decideTimeout)
	defer cancel()
	return m.Switch.Decide(ctx, m.to, m.by, planned)
}

func (m *move) failedChecks() error {
	var failed []string
	for _, f := range m.checker.findings {
		if f.Verdict == httpapi.Failure {
			failed = append(failed, fmt.Sprintf("\n  %s: %s\n    mend: %s", f.Check, f.Found, f.Mend))
		}
	}
	switch {
	case m.checker.targetErr != nil:
		return fmt.Errorf("%w:%s", ErrRefused, strings.Join(failed, ""))
	case len(failed) > 0 && !m.request.Force:
		return fmt.Errorf("%w, since a check failed; --force goes on all the same:%s", ErrRefused, strings.Join(failed, ""))
	}
	return nil
}

func (m *move) interrupted(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return fmt.Errorf("%w: %w", ErrRefused, cause)
	}
	return fmt.Errorf("%w: interrupted", ErrRefused)
}

// show tells whoever asks for the status what the switch is doing.
func (m *move) show(step string) {
	if !m.request.DryRun {
		m.shown = &httpapi.Switching{To: m.to.String(), By: m.by, Step: step}
		m.switching.Store(m.shown)
	}
}

func (m *move) hide() { m.switching.CompareAndSwap(m.shown, nil) }

// DecisionOf returns a decision as operators see it.
func DecisionOf(d standby.Decision) httpapi.Decision {
	return httpapi.Decision{Number: d.Number, Active: d.Active().String(), By: d.By, Time: d.Time, Planned: d.Planned}
}
