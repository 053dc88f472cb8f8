package failover

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/standby"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// side is a cluster with one partition.
type side struct {
	t       *testing.T
	seeds   []string
	cluster *upstream.Cluster
}

var epoch = time.Now()

func startSide(t *testing.T) side {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	must(t, err)
	t.Cleanup(fake.Close)
	cluster, err := upstream.New(upstream.Options{Seeds: fake.ListenAddrs()})
	must(t, err)
	t.Cleanup(cluster.Close)
	_, err = cluster.Metadata(t.Context(), kmsg.NewPtrMetadataRequest())
	must(t, err)
	return side{t, fake.ListenAddrs(), cluster}
}

// write takes a letter for each record, and makes a transaction of those in brackets: (committed), [aborted] or {open.
// A capital is the same value a second later.
func (s side) write(script string) {
	client := func(options ...kgo.Opt) *kgo.Client {
		c, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.seeds...), kgo.DefaultProduceTopic("orders"), kgo.ProducerLinger(0))...)
		must(s.t, err)
		s.t.Cleanup(c.Close)
		return c
	}
	plain, ctx := client(), context.Background()
	writer := plain
	for i, step := range []byte(script) {
		switch step {
		case '(', '[', '{':
			writer = client(kgo.TransactionalID(fmt.Sprint("writer-", i)))
			must(s.t, writer.BeginTransaction())
		case ')', ']':
			must(s.t, writer.EndTransaction(ctx, kgo.TransactionEndTry(step == ')')))
			writer = plain
		default:
			record := &kgo.Record{Value: []byte{step | 0x20}, Timestamp: epoch}
			if step < 'a' {
				record.Timestamp = epoch.Add(time.Second)
			}
			must(s.t, writer.ProduceSync(ctx, record).FirstErr())
		}
	}
}

func TestAMirrorHasCaughtUpOnceTheLastCommittedRecordIsCopied(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, source string
		// The mirror is behind after early, and has caught up after late too.
		early, late string
		sameOffsets bool
	}{
		{name: "other offsets", source: "abc", early: "xyzab", late: "c"},
		{name: "nothing copied", source: "a", late: "a"},
		{name: "a value that comes again", source: "abA", early: "ab", late: "A"},
		{name: "records that look the same", source: "abbb", early: "abb", late: "b"},
		{name: "a committed transaction", source: "a(bc)", early: "ab", late: "c"},
		{name: "an aborted one that is left out", source: "ab[cdefghijklmnopqrstuvw]", early: "a", late: "b"},
		{name: "an aborted one that is copied", source: "ab[c]", early: "a", late: "bc"},
		{name: "an open one", source: "ab{c", early: "a", late: "b"},
		{name: "a mirror that writes transactions", source: "ab", early: "(a)", late: "(b)"},
		{name: "same offsets", source: "ab(c)", early: "ab", late: "c", sameOffsets: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			source, target := startSide(t), startSide(t)
			source.write(c.source)
			m := newMirror(clusters{source.cluster, target.cluster, c.sameOffsets}, []partition{{"orders", 0}})
			for i, script := range []string{c.early, c.late} {
				target.write(script)
				grown, err := m.aim(t.Context())
				must(t, err)
				behind, err := m.behind(t.Context())
				must(t, err)
				if len(grown) != 1-i || len(behind) != 1-i {
					t.Fatalf("after %q, %v have grown and %d are behind", script, grown, len(behind))
				}
			}
		})
	}
}

// The source has been active since its record a. Its own b is followed by x, which a mirror has brought late from the target.
func TestALateCopyFromTheTargetDoesNotShowThatTheMirrorHasCaughtUp(t *testing.T) {
	t.Parallel()
	for _, own := range []string{"B", "b"} { // written since the switch, or spooled before it
		source, target := startSide(t), startSide(t)
		source.write("a" + own)
		source.write("cdefghijklmnopqrstuvwx")
		target.write("acdefghijklmnopqrstuvwx")
		m := newMirror(clusters{source.cluster, target.cluster, false}, []partition{{"orders", 0}})
		m.decision = standby.Decision{Number: 1, Time: epoch.Add(time.Second/2 - clockSlack), Ends: map[string][]int64{"orders": {1}}}
		for i, script := range []string{"", own} {
			target.write(script)
			_, err := m.aim(t.Context())
			must(t, err)
			if behind, err := m.behind(t.Context()); err != nil || len(behind) > 0 == (i == 1) {
				t.Fatalf("after %q of %q, %d are behind: %v", script, own, len(behind), err)
			}
		}
	}
}

func TestSameOffsetsIsNotTakenOnTrust(t *testing.T) {
	t.Parallel()
	source, target := startSide(t), startSide(t)
	source.write("abc")
	target.write("xabc")
	m := newMirror(clusters{source.cluster, target.cluster, true}, []partition{{"orders", 0}})
	_, err := m.aim(t.Context())
	must(t, err)
	if behind, _ := m.behind(t.Context()); len(behind) != 1 || !errors.Is(behind[0].err, errOtherOffsets) {
		t.Errorf("got %v", behind)
	}
}

func TestWhichSidecarsAPlannedSwitchWaitsFor(t *testing.T) {
	t.Parallel()
	now := time.Now()
	reports := []standby.Report{
		{Sidecar: "settled", Time: now, Settled: "this"},
		{Sidecar: "busy", Time: now},
		{Sidecar: "earlier", Time: now, Settled: "another"},
		{Sidecar: "stopped", Time: now, Stopped: true},
		{Sidecar: "gone", Time: now.Add(-silentAfter - time.Second)},
	}
	settled, busy, silent := sortSidecars(reports, standby.Hold{ID: "this"}, now)
	if got := fmt.Sprint(len(settled), busy, silent); got != "1 [busy earlier] [gone]" {
		t.Errorf("got %s", got)
	}
	if stateOf(reports[4], 0) != httpapi.Silent || stateOf(reports[4], 1) != httpapi.NotFollowed {
		t.Error("a silent sidecar is shown wrongly")
	}
}
