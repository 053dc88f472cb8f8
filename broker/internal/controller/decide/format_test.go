package decide

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

func TestFormatRisesOnlyWhileEveryBrokerRunsAReleaseThatKnowsIt(t *testing.T) {
	t.Parallel()
	c := &cluster{t: t, img: meta.Empty(1, nil)}
	c.decide(func(d *Draft) { d.delta.ClusterID, d.delta.Voters = meta.NewUUID().String(), []int32{1, 2, 3} })
	firstRelease := func(id int32) *Command {
		command := c.registration(id, wiped)
		command.Register.Broker.Format = 0
		return command
	}
	raise := &Command{RaiseFormat: new(meta.Format2)}
	c.start(1, wiped)
	c.start(2, wiped)
	c.refused(raise, kerr.InvalidUpdateVersion) // voter 3 has never run
	c.start(3, wiped)
	c.fence(3)
	c.refused(raise, kerr.InvalidUpdateVersion) // it may be rolled back while it is down
	upgraded := c.member(3)
	c.must(firstRelease(3))
	c.decide(func(d *Draft) { d.RecordRelease(upgraded, "new", meta.Format2) })
	c.refused(raise, kerr.InvalidUpdateVersion) // a late heartbeat of the earlier run does not count
	if c.img.Require(meta.Format2, "quotas") == nil {
		t.Fatal("a feature is allowed before the rise")
	}

	c.decide(func(d *Draft) { d.RecordRelease(c.member(3), "new", meta.Format2) })
	c.must(raise)
	c.must(raise)
	c.refused(&Command{RaiseFormat: new(meta.Format1)}, kerr.InvalidUpdateVersion)
	c.refused(&Command{RaiseFormat: new(meta.LatestFormat + 1)}, kerr.InvalidUpdateVersion)
	c.refused(firstRelease(4), kerr.UnsupportedVersion)
	restored, err := meta.Empty(1, nil).Apply(Salvage(c.img, 1, meta.NewUUID).Snapshot())
	if err != nil || restored.Require(meta.Format2, "quotas") != nil {
		t.Fatalf("a snapshot lost the format: %v", err)
	}
}

func TestNewClusterHasTheLatestFormat(t *testing.T) {
	t.Parallel()
	if format := newCluster(t, 0, nil, nil).img.Format; format != meta.LatestFormat {
		t.Fatalf("got format %d", format)
	}
}

func TestOnlyACopyFromBeforeTheLastRunCountsAsRestored(t *testing.T) {
	t.Parallel()
	ticket := meta.NewUUID()
	last := &meta.Broker{Epoch: 20, Ticket: ticket}
	for name, c := range map[string]struct {
		last     *meta.Broker
		request  Register
		restored bool
	}{
		"its own folder":                         {last, Register{LastEpoch: 20}, false},
		"a crash just after the registration":    {last, Register{LastEpoch: 10, Broker: meta.Broker{Ticket: ticket}}, false},
		"a last run of the first release":        {&meta.Broker{Epoch: 20}, Register{LastEpoch: 10, Broker: meta.Broker{Ticket: ticket}}, false},
		"a folder that is newer than the Image":  {last, Register{LastEpoch: 30}, false},
		"an earlier copy":                        {last, Register{LastEpoch: 10, Broker: meta.Broker{Ticket: meta.NewUUID()}}, true},
		"a copy that the first release has made": {last, Register{}, true},
		"a folder that the first release opened": {last, Register{CleanEpoch: 20}, false},
	} {
		if c.request.Restored(c.last) {
			t.Errorf("%s: a broker that went back to the first release counts as restored", name)
		}
		c.request.Broker.Format = meta.LatestFormat
		if got := c.request.Restored(c.last); got != c.restored {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
