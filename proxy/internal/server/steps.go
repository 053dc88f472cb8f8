package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// newSteps lists what the sidecar does to a request, in order. The response passes back through the same steps, last
// to first. So a step sees a request as those above it left it, and a response as those below it left it.
func newSteps(s *Server) []step {
	subscribed := &subscriptionStep{}
	return []step{
		authenticationStep{},
		addressStep{}, // above every step that responds, so that no broker's address gets past it

		// These show clients one cluster, and see nothing without a standby.
		withStandby{s, &standbyVersionStep{}},
		&standbyShareStep{consumers: s.consumers}, // above oneClusterStep, since it goes by the topic IDs that clients see
		withStandby{s, &oneClusterStep{standby: s.opts.Standby}},

		// These respond in the cluster's place.
		apiVersionsStep{},
		metadataStep{s.opts.Policies, subscribed},
		producerIDStep{s.engine},
		produceStep{s.engine},

		// These keep consumers from skipping after a switch of clusters, and see nothing without a standby.
		memberStep{s.consumers},
		commitStep{s.consumers},
		positionStep{s.consumers},

		// These surround the broker's response.
		outageStep{}, // turns the errors of the steps below into retriable responses
		topicStep{},
		subscribed,
		transactionStep{s.gate},
		withStandby{s, standbyTransactionStep{s.engine}}, // below transactionStep, which goes by the ID that the client sees
		emptyBatchStep{}, // above poisonStep, which leaves an empty batch where a poison record was
		poisonStep{s.poison},
		relayStep{},
	}
}

// A step is one thing that the sidecar does to requests and their responses. Each is in a file step_NAME.go.
// One value serves all connections at once.
type step interface {
	// sees reports whether the step is on the path of an API's requests. It is asked once, at the start.
	sees(api kmsg.Key) bool

	// handle responds to r itself, or passes it on with r.next or r.exchange. It runs on the connection's goroutine
	// and may wait, which holds up that connection alone.
	//
	// A response that is returned is sent to the client. A nil response means that a step below has taken care of
	// that. An error closes the connection, after the response if there is one; a fault is logged and counted too.
	handle(r request) (kmsg.Response, error)
}

// paths holds, by API key, the steps that a request passes. A step costs the APIs that it does not see nothing.
type paths [len(newest)][]step

func newPaths(steps []step) (p paths) {
	for key := range p {
		for _, s := range steps {
			if s.sees(kmsg.Key(key)) {
				p[key] = append(p[key], s)
			}
		}
	}
	return p
}
