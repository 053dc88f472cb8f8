package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestNoConsumerSkipsAfterAnUnplannedSwitch(t *testing.T) {
	t.Parallel()
	p := startConsumersPair(t)
	p.commitDirectly(p.standby, "ledger", 3)
	p.commitDirectly(p.standby, "shared", 1)
	member, own := dialConsumer(t, p.sidecar, "shared"), dialConsumer(t, p.sidecar, "shared")
	for range 2 {
		member.serves(1)
		own.serves(3)
	}
	harness.MustWeir(t, "failover", "to", "standby", "--no-wait", "--force", "--yes", "--admin", p.sidecar.Admin)
	p.write(p.standby, "s-10", "s-11", "s-12", "s-13")

	// Two consumers share a client ID. One keeps its own offset, and comes back when the other has read past it and left.
	own.Close()
	for offset := member.offset(); offset < 6; offset++ {
		expectAt(t, "a fetch from the group's offset on", member.serves(offset), true)
	}
	member.Close()
	member = dialConsumer(t, p.sidecar, "shared")
	harness.Eventually(t, "the group's consumer goes on where it stopped", func() bool { return member.serves(6) })
	expectAt(t, "the other's fetch within what that has read", dialConsumer(t, p.sidecar, "shared").serves(3), false)

	ledger := dialConsumer(t, p.sidecar, "ledger")
	ledger.join()
	for offset := ledger.offset(); offset < 12; offset++ {
		ledger.serves(offset)
	}
	ledger.epoch = 7
	expectAt[error](t, "a commit within what was served, with the other log's epoch", ledger.commit(8), kerr.IllegalGeneration)
	ledger.epoch = -1
	expectAt(t, "a commit past the switch", ledger.commit(11), nil)
	offsets, err := harness.NewAdmin(t, p.sidecar).FetchOffsets(t.Context(), "ledger")
	if told, _ := offsets.Lookup(consumedTopic, 0); err != nil || told.At != 11 || told.Metadata != "" {
		t.Fatalf("the commit comes back as %+v: %v", told, err)
	}

	// The group stops, and a mirror moves it to the late copies.
	harness.Call[*kmsg.LeaveGroupResponse](ledger.Conn, &kmsg.LeaveGroupRequest{Version: 2, Group: "ledger", MemberID: ledger.memberID})
	p.commitDirectly(p.standby, "ledger", 14)
	expectAt(t, "the offset of a group that the mirror has moved", ledger.offset(), 10)
	p.sidecar.WaitLog("moved past the switch", "ledger")
	wantOutput(t, p.sidecar.Failover("status"), 0, "positions are checked")
	p.release("--all")
	expectAt(t, "that offset after a release", ledger.offset(), 14)
}

func TestAConsumerThatFirstStartsLongAfterASwitchIsHeldAndAnnounced(t *testing.T) {
	t.Parallel()
	calls := make(chan string, 100)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		calls <- string(body)
	}))
	t.Cleanup(hook.Close)
	c := startTwoClusters(t, "", consumedTopic)
	harness.WaitRecords(t, c.Standby, "__weir_failover_sidecars", 1)
	c.sidecar.Kill()
	decision := fmt.Sprintf(`{"decision": {"number": 1, "time": %q, "cluster_id": "the-standby"}}`, time.Now().AddDate(0, -2, 0).Format(time.RFC3339))
	txnMust(t, harness.NewClient(t, c.Standby).ProduceSync(t.Context(), &kgo.Record{Topic: "__weir_failover", Key: []byte("old"), Value: []byte(decision)}).FirstErr())
	harness.MustSend(t, harness.Franz.Producer(t, c.Standby, harness.ProducerOptions{}), consumedTopic, harness.Numbered("s", 10)...)

	sidecar := harness.StartSidecar(t, c.Primary, harness.SidecarOptions{Rule: "notify: {url: '" + hook.URL + "'}", Upstream: harness.StandbyConfig(c.Standby)})
	harness.NewClient(t, sidecar, seekingTo(5), kgo.ClientID("monthly"))
	for call, ctx := "", harness.Context(t); !strings.Contains(call, "consumer_held") || !strings.Contains(call, "release --client monthly"); {
		select {
		case call = <-calls:
		case <-ctx.Done():
			t.Fatal("the webhook has not heard of a held consumer")
		}
	}
}
