package upstream

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAThrottledClientKeepsOthersOffItsConnection(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	fake.ControlKey(kmsg.InitProducerID.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.InitProducerIDResponse)
		resp.ThrottleMillis = 1000
		return resp, nil, true
	})
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	ask := func(client string, req kmsg.Request) (used *sharedConn) {
		ctx := WithClientID(t.Context(), client)
		err := c.onAnyBroker(ctx, func(s *sharedConn) error {
			used = s
			_, err := s.request(ctx, req, anyTimeout)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		return used
	}
	muted := ask("noisy", kmsg.NewPtrInitProducerIDRequest())
	for range 2 * maxShared {
		if ask("quiet", brokersOnly()) == muted {
			t.Fatal("another client's request waits out the throttle")
		}
		if ask("noisy", brokersOnly()) != muted {
			t.Fatal("the throttled client has got round its throttle, and may mute another connection")
		}
	}
}
