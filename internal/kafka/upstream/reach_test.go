package upstream

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/weirmq/weir/internal/kafka/auth"
)

// door is a broker's listener. It counts the connections that arrive, and closes them while it is shut.
type door struct {
	net.Listener
	shut     atomic.Bool
	arrivals atomic.Int32
}

func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil {
			return nil, err
		}
		d.arrivals.Add(1)
		if !d.shut.Load() {
			return conn, nil
		}
		conn.Close()
	}
}

func startBehindDoor(t *testing.T, opts ...kfake.Opt) (*kfake.Cluster, *door) {
	d := &door{}
	listen := kfake.ListenFn(func(network, addr string) (_ net.Listener, err error) {
		d.Listener, err = net.Listen(network, addr)
		return d, err
	})
	return startFake(t, append(opts, listen)...), d
}

// allowedDials is how many dials fit into some time, with no jitter.
func allowedDials(d time.Duration) (dials int32) {
	for ; d >= 0; d -= leastDialPause(int(dials)) {
		dials++
	}
	return dials
}

// pester asks for connections in every way that there is, until the door has seen so many.
func pester(t *testing.T, c *Cluster, d *door, arrivals int32) {
	eventually(t, "dials", func() bool {
		if conn, err := c.Dial(t.Context(), AnyBroker); err == nil {
			conn.Close()
			t.Fatal("a dial has succeeded")
		}
		c.CheckSeeds(t.Context())
		_, _, _ = c.NewProducerID(t.Context())
		return d.arrivals.Load() >= arrivals
	})
}

func TestDialsBackOffAndARecoveryIsSeenWithoutTraffic(t *testing.T) {
	t.Parallel()
	fake, d := startBehindDoor(t)
	d.shut.Store(true)
	start := time.Now()
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	eventually(t, "the outage", func() bool { return c.Health() != nil })
	pester(t, c, d, blipDials+2)
	if got, allowed := d.arrivals.Load(), allowedDials(time.Since(start)); got > allowed {
		t.Errorf("%d dials, want at most %d", got, allowed)
	}
	d.shut.Store(false)
	<-c.Returned()
	eventually(t, "the recovery", func() bool { return c.Health() == nil })
}

func TestRefusedCredentialsBackOffAndAreNoAbsence(t *testing.T) {
	t.Parallel()
	fake, d := startBehindDoor(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "weir", "right"))
	start := time.Now()
	c := open(t, Options{Seeds: fake.ListenAddrs(), SASL: plain.Auth{User: "weir", Pass: "wrong"}.AsMechanism()})
	eventually(t, "the refusal", func() bool { return auth.Refused(c.Health()) })
	pester(t, c, d, 5)
	if got, allowed := d.arrivals.Load(), allowedDials(time.Since(start)); got > allowed {
		t.Errorf("%d dials, want at most %d", got, allowed)
	}
	if c.reach.isAbsent(fake.ListenAddrs()[0]) {
		t.Error("a broker that refuses one principal counts as down")
	}
}

func TestOpenConnectionsServeABrokerThatTakesNoMore(t *testing.T) {
	t.Parallel()
	fake, d := startBehindDoor(t)
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	topic := resolve(t, c, "a")
	produce(c, topic, 0)
	d.shut.Store(true)
	if _, err := c.Dial(t.Context(), 0); err == nil {
		t.Fatal("the dial has succeeded")
	}
	var results []chan ProduceResult
	for partition := range int32(4) {
		call, done := newCall(topic, partition, 10)
		c.Produce(call)
		results = append(results, done)
	}
	for _, done := range results {
		if r := <-done; r.Err != nil {
			t.Error(r.Err)
		}
	}
	eventually(t, "its partitions count as served", func() bool { return c.LeaderAbsence("a", 0).Since.IsZero() })
	if !c.reach.isAbsent(fake.ListenAddrs()[0]) {
		t.Error("its dials do not back off")
	}
}

func TestTheLastLeaderOfALeaderlessPartitionIsFoundAbsent(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.NumBrokers(2))
	ok(0, fake.MoveTopicPartition("a", 0, 1))
	c := open(t, Options{Seeds: fake.ListenAddrs()[:1]})
	resolve(t, c, "a")
	fenced := ok(c.Metadata(t.Context(), kmsg.NewPtrMetadataRequest()))
	fenced.Brokers = slices.DeleteFunc(fenced.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == 1 })
	for _, topic := range fenced.Topics {
		for i := range topic.Partitions {
			topic.Partitions[i].Leader = NoLeader
		}
	}
	fake.ControlKey(kmsg.Metadata.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		return fenced, nil, true
	})
	ok(0, fake.RemoveNode(1))
	eventually(t, "the absence", func() bool {
		c.Refresh()
		return !c.LeaderAbsence("a", 0).Since.IsZero()
	})
}

func TestASilentBrokerIsToldFromAStalledPartition(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.SleepOutOfOrder())
	var silent atomic.Bool
	var checks atomic.Int32
	release := make(chan struct{})
	fake.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		if silent.Load() || req.Key() == kmsg.Produce.Int16() {
			fake.SleepControl(func() { <-release })
		}
		if req.Key() == kmsg.Metadata.Int16() {
			checks.Add(1)
		}
		return nil, nil, false
	})
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	call, done := newCall(resolve(t, c, "a"), 0, 10)
	c.Produce(call)
	before := checks.Load()
	eventually(t, "a check", func() bool { return checks.Load() > before+1 })
	if away := c.brokerAbsence(0); !away.Since.IsZero() {
		t.Errorf("a broker that responds is absent: %+v", away)
	}
	silent.Store(true)
	eventually(t, "the silence", func() bool { return c.LeaderAbsence("a", 1).Silent })
	silent.Store(false)
	close(release)
	if r := <-done; r.Err != nil {
		t.Error(r.Err)
	}
	eventually(t, "the recovery", func() bool { return c.brokerAbsence(0).Since.IsZero() })
}

func TestManyRequestsShareFewConnections(t *testing.T) {
	t.Parallel()
	fake, d := startBehindDoor(t)
	c := open(t, Options{Seeds: fake.ListenAddrs()})
	var callers sync.WaitGroup
	for i := range 600 {
		callers.Go(func() {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			impatient, name := i%3 == 0, strconv.Itoa(i)
			if impatient {
				go cancel()
			}
			resp, err := c.Request(ctx, AnyBroker, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
			switch {
			case impatient && errors.Is(err, context.Canceled):
			case err != nil:
				t.Error(err)
			case *resp.(*kmsg.MetadataResponse).Topics[0].Topic != name:
				t.Errorf("request %d got another's response", i)
			}
		})
	}
	callers.Wait()
	if got := d.arrivals.Load(); got > maxShared {
		t.Errorf("%d connections, want at most %d", got, maxShared)
	}
}
