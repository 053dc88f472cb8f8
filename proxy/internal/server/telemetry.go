package server

import (
	"crypto/rand"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// telemetryRetry is how soon a client asks again for its subscription in an outage.
const telemetryRetry = 5 * time.Second

func isTelemetry(api kmsg.Key) bool {
	return api == kmsg.GetTelemetrySubscriptions || api == kmsg.PushTelemetry
}

// telemetryUnavailable makes a client pause its telemetry. Java's client turns it off for good on any error
// that it does not expect, REQUEST_TIMED_OUT among them, and older ones do so on a closed connection too.
func telemetryUnavailable(req kmsg.Request, into kmsg.Response) bool {
	switch req := req.(type) {
	case *kmsg.PushTelemetryRequest:
		// The client waits for one interval, and then asks for its subscription.
		into.(*kmsg.PushTelemetryResponse).ErrorCode = kerr.ThrottlingQuotaExceeded.Code
	case *kmsg.GetTelemetrySubscriptionsRequest:
		// A subscription to no metrics. After an error, a new client would wait five minutes.
		resp := into.(*kmsg.GetTelemetrySubscriptionsResponse)
		resp.PushIntervalMillis, resp.DeltaTemporality = int32(telemetryRetry.Milliseconds()), true
		resp.ClientInstanceID = req.ClientInstanceID
		if resp.ClientInstanceID == [16]byte{} {
			// A broker takes an ID that it has not issued, as it must when a client comes from another broker.
			_, _ = rand.Read(resp.ClientInstanceID[:]) // never fails
		}
	default:
		return false
	}
	return true
}
