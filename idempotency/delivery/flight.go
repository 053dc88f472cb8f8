package delivery

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// MaxOut is how many batches may be out, counted from the oldest: a broker remembers no more.
const MaxOut = 5

const (
	// A broker forgets a producer a day after its last batch's own timestamp, and then
	// takes any sequence from it, a duplicate too. Half a day leaves room for wrong clocks.
	forgetAfter = 12 * time.Hour
	proofLife   = 5 * time.Minute
)

// Forgettable reports whether a broker that wrote this batch may no longer know it for a duplicate.
// Some clients leave the highest timestamp for the broker to fill in.
func Forgettable(b wire.Batch, now time.Time) bool {
	return max(b.FirstTimestamp(), b.MaxTimestamp()) < now.Add(-forgetAfter).UnixMilli()
}

// Flight is the history of one batch under one identity.
type Flight struct {
	Identity store.Identity
	// Inherited says that an earlier run of the sidecar may have sent it.
	Inherited bool
	// Supposed says that nothing speaks for that but a lane's caution; see Switchover.MayBeResend.
	Supposed bool
	// Out says that an attempt awaits its outcome.
	Out bool
	// Verdict is the outcome that ends the flight, once there is one.
	Verdict Outcome
	// Displaced says that the log has other records under the identity, so that it must never go out again.
	Displaced bool

	open int // attempts that are not known to have written nothing
}

// Start records an attempt.
func (f *Flight) Start() { f.Out, f.open = true, f.open+1 }

// Finish records its outcome. A sequence error says nothing unless the batch went
// as the oldest: behind a batch that failed, it is expected.
func (f *Flight) Finish(o Outcome, oldest bool) {
	f.Out = false
	if o.Kind != Unsure && o.Kind != Delivered {
		f.open--
	}
	if !o.Kind.Retriable() && (oldest || o.Kind != OutOfSequence) {
		f.Verdict = o
	}
}

// Open reports whether an attempt of this run may have been written.
func (f *Flight) Open() bool { return f != nil && f.open > 0 }

// OpenBefore reports whether an attempt of this run that has ended may have been written.
func (f *Flight) OpenBefore() bool { return f.Open() && (f.open > 1 || !f.Out) }

// InDoubt reports whether any attempt may have been written.
func (f *Flight) InDoubt() bool { return f != nil && (f.Inherited || f.open > 0) }

// InRealDoubt reports whether a switch to another cluster must reckon with an attempt that was written.
func (f *Flight) InRealDoubt() bool { return f.Open() || f.InDoubt() && !f.Supposed }

// Ended returns the kind of the verdict, or None.
func (f *Flight) Ended() Kind {
	if f == nil {
		return None
	}
	return f.Verdict.Kind
}

// Proof remembers that the broker knows a producer. Until then only one batch may be
// out, since a broker takes any first sequence from a producer that it does not know.
type Proof struct {
	producer store.Producer
	until    time.Time
}

// Learn takes in whether an attempt left the broker knowing producer. Anything else narrows the window to one again.
func (p *Proof) Learn(producer store.Producer, known bool, now time.Time) {
	*p = Proof{}
	if known {
		*p = Proof{producer: producer, until: now.Add(proofLife)}
	}
}

// Allows reports whether producer's batch next may follow the batch before, which is still out.
// An old next would let the broker forget before as well.
func (p *Proof) Allows(producer store.Producer, before, next wire.Batch, now time.Time) bool {
	return p.producer == producer && now.Before(p.until) && !Forgettable(before, now) && !Forgettable(next, now)
}

// Backoff is the pause after a number of failures: doubling from first, a quarter either way, at most limit.
func Backoff(failures int, first, limit time.Duration, random float64) time.Duration {
	pause := first
	for ; failures > 1 && pause < limit; failures-- {
		pause *= 2
	}
	return min(limit, time.Duration(float64(min(pause, limit))*(0.75+random/2)))
}
