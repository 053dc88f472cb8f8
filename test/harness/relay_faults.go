package harness

import (
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dev/relay"
)

// Request is what a [Relay] knows of a request when it decides its fate.
type Request = relay.Request

// Fault is the fate of one request.
type Fault struct {
	relay.Fault
	refusal *kerr.Error // for all of its topics
}

var (
	// Pass relays the request and its answer.
	Pass = Fault{}
	// LoseRequest cuts the connection, and the broker never sees the request.
	LoseRequest = Fault{Fault: relay.Fault{LoseRequest: true}}
	// LoseResponse lets the broker carry the request out, then cuts the connection.
	LoseResponse = Fault{Fault: relay.Fault{LoseResponse: true}}
)

// Refuse answers every partition of a Produce request with an error; the broker never sees it.
func Refuse(err *kerr.Error) Fault { return Fault{refusal: err} }

// Throttle passes a Produce request, and has its response ask for this pause.
func Throttle(pause time.Duration) Fault { return Fault{Fault: relay.Fault{Throttle: pause}} }

// HoldRequest keeps the request, and those behind it, from the broker until
// release is closed. It then arrives even if its sender has hung up.
func HoldRequest(release <-chan struct{}) Fault { return Fault{Fault: relay.Fault{Hold: release}} }

// Flaky returns a decision for [Relay.OnProduce] that refuses one share of the
// writes, with an error worth retrying, and loses the answers of another.
func Flaky(seed uint64, refused, lost float64) func(Request) Fault {
	random := rand.New(rand.NewPCG(seed, seed))
	return func(Request) Fault {
		switch roll := random.Float64(); {
		case roll < refused:
			return Refuse(kerr.NotEnoughReplicas)
		case roll < refused+lost:
			return LoseResponse
		default:
			return Pass
		}
	}
}
