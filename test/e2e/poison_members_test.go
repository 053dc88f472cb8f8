package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// slowMember is healthy, and never gets as far as a commit.
type slowMember struct {
	*kgo.Client
	polls atomic.Int64 // that had records
}

func (s *poisonStage) startSlowMember(to harness.Endpoint, protocol kgo.Opt) *slowMember {
	m := &slowMember{}
	m.Client = harness.NewClient(s.t, to, protocol, kgo.ClientID(s.clientID), kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topic),
		kgo.DisableAutoCommit(), kgo.SessionTimeout(groupLongSession), kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond))
	go func() {
		for fetches := m.PollFetches(s.t.Context()); !fetches.IsClientClosed() && s.t.Context().Err() == nil; fetches = m.PollFetches(s.t.Context()) {
			if fetches.NumRecords() > 0 {
				m.polls.Add(1)
			}
		}
	}()
	return m
}

func (m *slowMember) generation() int32 {
	_, generation := m.GroupMetadata()
	return generation
}

func (s *poisonStage) expectNoBlame(sidecars ...*harness.Sidecar) {
	s.t.Helper()
	for _, sidecar := range sidecars {
		if alerts := sidecar.Metrics().Sum("weir_consumer_alerts_total"); alerts != 0 || sidecar.Pending() != 0 {
			s.t.Errorf("%v alerts, and the dead letters are %+v", alerts, s.letters())
		}
	}
}

func TestPoisonRebalancesInARowCountForNothing(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
	member := s.startSlowMember(s.sidecar, kgo.Balancers(kgo.RangeBalancer()))
	for polls := range int64(7) {
		harness.Eventually(t, "the member to be served again", func() bool { return member.polls.Load() > polls })
		member.ForceRebalance()
	}
	s.expectNoBlame(s.sidecar)
}

func TestPoisonRollingDeploysCountForNothing(t *testing.T) {
	t.Parallel()
	for name, protocol := range map[string]kgo.Opt{
		"eager": kgo.Balancers(kgo.RangeBalancer()), "cooperative": kgo.Balancers(kgo.CooperativeStickyBalancer()), "kip848": kgo.ServerSideBalancer(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
			options := harness.SidecarOptions{Rule: s.rule, Config: "store: {redis: '" + harness.StartRedis(t).URL + "', namespace: ledger}"}
			pods := []*harness.Sidecar{harness.StartSidecar(t, s.cluster, options), harness.StartSidecar(t, s.cluster, options)}
			s.sidecar = pods[0]
			old := s.startSlowMember(pods[0], protocol)
			for deploy := 1; deploy <= 6; deploy++ {
				harness.Eventually(t, "the member to be served", func() bool { return old.polls.Load() > 0 })
				next := s.startSlowMember(pods[deploy%2], protocol)
				harness.Eventually(t, "both to be in one generation", func() bool { return next.generation() > 0 && next.generation() == old.generation() })
				old.Close()
				old = next
			}
			harness.Eventually(t, "the last member to be served", func() bool { return old.polls.Load() > 0 })
			s.expectNoBlame(pods...)
		})
	}
}

// failingHandler returns an error on one record, which ends Sarama's session and not its membership.
type failingHandler struct{ passed *atomic.Bool }

func (failingHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (failingHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h failingHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if string(message.Value) == "p0-0" {
			return errors.New("cannot handle it")
		}
		h.passed.Store(true)
		session.MarkMessage(message, "")
	}
	return nil
}

func TestPoisonHandlerThatFailsAndRejoinsCounts(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "sarama", "dead_letter", "", 1)
	group, err := sarama.NewConsumerGroup(s.sidecar.Bootstrap(), s.group, groupSaramaConfig(s.clientID))
	if err != nil {
		t.Fatal(err)
	}
	defer group.Close()
	handler := failingHandler{new(atomic.Bool)}
	go func() {
		for !errors.Is(group.Consume(t.Context(), []string{s.topic}, handler), sarama.ErrClosedConsumerGroup) && t.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	harness.Eventually(t, "the consumer to get past the record", handler.passed.Load)
	if got := s.letters(); len(got) != 1 || got[0].Value != "p0-0" {
		t.Errorf("the dead letters are %+v", got)
	}
}

func TestPoisonSecondInARowIsSkippedAndKept(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		first     int    // of the two poison records
		move      string // "": as the log says
		atCluster bool
	}{
		"through the sidecar":     {first: 7, move: "--by 1"},
		"at the cluster":          {first: 7, move: "--by 1", atCluster: true},
		"as the log says":         {first: 7},
		"before the first commit": {first: 0, atCluster: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
			first, second := fmt.Sprint("p0-", c.first), fmt.Sprint("p0-", c.first+1)
			isPoison := func(value string) bool { return value == first || value == second }
			s.restartUntil(isPoison, s.logged("it is sick"))
			reset, logged := "group reset "+s.group+" --topic "+s.topic+" --partition 0 ", fmt.Sprint("--to ", c.first+2)
			s.sidecar.WaitLog("weir " + reset + logged)

			bootstrap := s.sidecar.Addr
			if c.atCluster {
				bootstrap = s.cluster.Bootstrap()[0]
			}
			harness.MustWeir(t, strings.Fields(reset+cmp.Or(c.move, logged)+" --bootstrap "+bootstrap)...)
			if got := s.letters(); !c.atCluster && len(got) != 2 {
				t.Errorf("after the command the dead letters are %+v", got)
			}
			if s.run(isPoison, func() bool { return len(s.handled) == len(s.values)-2 }) {
				t.Fatal("the consumer crashed again")
			}
			got := s.letters()
			if len(got) != 2 || got[0].Value != first || got[1].Value != second || int(got[1].Offset) != c.first+1 || got[1].Group != s.group {
				t.Errorf("the dead letters are %+v", got)
			}
		})
	}
}
