package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/test/harness"
)

// failoverFleet is two sidecars, each with its own ways to both clusters, and one mirrored topic.
type failoverFleet struct {
	harness.Pair
	topic                string
	mirror               *harness.Mirror
	sidecars             []*harness.Sidecar
	toPrimary, toStandby []*harness.Relay
}

func startFailoverFleet(t *testing.T, rule string) *failoverFleet {
	f := &failoverFleet{Pair: harness.StartPair(t)}
	f.topic = harness.CreateTopic(t, f.Primary, 1)
	f.mirror = harness.StartMirror(t, f.Primary, f.Standby, harness.MirrorOptions{Topics: []string{f.topic}, Shift: 7})
	for i := range 2 {
		f.toPrimary, f.toStandby = append(f.toPrimary, harness.StartRelay(t, f.Primary)), append(f.toStandby, harness.StartRelay(t, f.Standby))
		f.sidecars = append(f.sidecars, harness.StartSidecar(t, f.toPrimary[i], harness.SidecarOptions{Rule: rule, Upstream: harness.StandbyConfig(f.toStandby[i])}))
	}
	harness.Eventually(t, "both sidecars have reported", func() bool { return len(f.sidecars[0].FailoverStatus().Sidecars) == 2 })
	return f
}

// writeOn sends numbered records through the second sidecar, until stop returns them.
func (f *failoverFleet) writeOn(t *testing.T) (stop func() []string) {
	producer := harness.FranzIdempotent.Producer(t, f.sidecars[1], harness.ProducerOptions{})
	var sent []string
	var writing sync.WaitGroup
	done := make(chan struct{})
	writing.Go(func() {
		for ticks := time.Tick(10 * time.Millisecond); ; {
			value := fmt.Sprint("payment-", len(sent))
			if err := producer.Send(harness.Records(f.topic, value)...)[0].Err; err != nil {
				t.Errorf("sending %s: %v", value, err)
				return
			}
			sent = append(sent, value)
			select {
			case <-done:
				return
			case <-ticks:
			}
		}
	})
	stop = sync.OnceValue(func() []string {
		close(done)
		writing.Wait()
		return sent
	})
	t.Cleanup(func() { stop() })
	return stop
}

func waitForStep(t *testing.T, s *harness.Sidecar, paused bool, step string) {
	t.Helper()
	harness.Eventually(t, "the switch is "+step, func() bool {
		status := s.FailoverStatus()
		return status.Switching != nil && strings.Contains(status.Switching.Step, step) && (status.Pause != nil) == paused
	})
}

func TestFailoverPlannedWaitsForTheMirrorAndKeepsOrder(t *testing.T) {
	t.Parallel()
	calls := make(chan string, 100)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		calls <- string(body)
	}))
	t.Cleanup(hook.Close)
	f := startFailoverFleet(t, "notify: {url: '"+hook.URL+"'}")
	first, second := f.sidecars[0], f.sidecars[1]
	stop := f.writeOn(t)
	wantOutput(t, first.Failover("to", "standby"), 1, "once the mirror has caught up?", "cancelled")

	// The second sidecar hears nothing, which keeps the switch in its pause while the mirror is stopped behind it.
	second.Pause()
	command := first.StartFailover("to", "standby", "--yes")
	waitForStep(t, first, true, "waiting for the sidecars")
	f.mirror.Stop()
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, f.Primary, harness.ProducerOptions{}), f.topic, "last")
	second.Resume()
	waitForStep(t, first, true, "waiting for the mirror")
	harness.Eventually(t, "the second sidecar spools", func() bool { return second.Pending() > 0 })
	wantOutput(t, second.Failover("to", "primary", "--yes"), 1, "is moving the fleet away")
	wantOutput(t, second.Failover("to", "standby", "--yes"), 1, "another planned switch")
	f.mirror.Start()
	wantOutput(t, ended(command), 0, "Decision 1 has made the standby active")

	harness.Eventually(t, "the spool has drained", func() bool { return second.Pending() == 0 })
	sent := stop()
	records := harness.WaitRecords(t, f.Standby, f.topic, len(sent)+1)
	if own := slices.IndexFunc(records, func(r *kgo.Record) bool { return !harness.IsCopy(r) }); own < 0 || slices.ContainsFunc(records[own:], harness.IsCopy) {
		t.Error("a copy came after the sidecar's first write")
	}
	// A mirror that is stopped copies again what was on its way.
	var once []*kgo.Record
	for _, r := range records {
		mirrored := harness.IsCopy(r) && slices.Contains(harness.Values(once), string(r.Value))
		if string(r.Value) != "last" && !mirrored {
			once = append(once, r)
		}
	}
	harness.CheckInOrder(t, once, sent)

	status := second.FailoverStatus()
	if d := status.Decision; d.Number != 1 || !d.Planned || !strings.Contains(d.By, "operator") || status.Absent != "" ||
		slices.ContainsFunc(status.Sidecars, func(s httpapi.FleetSidecar) bool { return s.State != httpapi.Followed || s.InDoubt > 0 }) {
		t.Errorf("the status is %+v", status)
	}
	if metrics := second.Metrics(); metrics.Sum("weir_failover_active", "cluster=standby") != 1 || metrics.Sum("weir_failover_decision", "planned=true") != 1 {
		t.Error("the metrics do not show the decision")
	}
	wantOutput(t, first.DLQ("audit"), 0, "decision 1 made the standby active")
	harness.Eventually(t, "the audit log shows who followed", func() bool { return strings.Contains(second.DLQ("audit").Stdout, "has followed to the standby") })
	for followed := 0; followed < 2; {
		select {
		case call := <-calls:
			followed += strings.Count(call, `"decision":{"number":1,"active":"standby"`)
		case <-harness.Context(t).Done():
			t.Fatalf("%d sidecars have called the webhook", followed)
		}
	}
	wantOutput(t, first.Failover("to", "standby"), 0, "active already")
}

func TestFailoverThatEndsEarlyMovesNothing(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "")
	first, second := f.sidecars[0], f.sidecars[1]
	f.mirror.Stop()
	stop := f.writeOn(t)
	harness.WaitRecords(t, f.Primary, f.topic, 1)
	wantOutput(t, first.Failover("to", "standby", "--yes", "--timeout", "1s"), 1, "nothing was moved", "for the mirror", f.topic+"/0", "--no-wait")
	if lines := second.LogLines("a switch is planned"); len(lines) > 0 {
		t.Errorf("a stuck mirror had the fleet spool: %s", lines)
	}

	f.mirror.Start()
	second.Pause()
	wantOutput(t, first.Failover("to", "standby", "--yes", "--timeout", "3s"), 1, "nothing was moved", "no word from", second.Addr)
	command := first.StartFailover("to", "standby", "--yes")
	waitForStep(t, first, true, "waiting for the sidecars")
	command.Signal(syscall.SIGINT)
	wantOutput(t, ended(command), 1, "interrupted; nothing was moved")
	if status := first.FailoverStatus(); status.Pause != nil || status.Decision.Number != 0 {
		t.Errorf("after Ctrl-C the status is %+v", status)
	}

	command = first.StartFailover("to", "standby", "--yes")
	waitForStep(t, first, true, "waiting for the sidecars")
	first.Kill()
	wantOutput(t, ended(command), 1, "its pause ends by itself")
	second.Resume()
	harness.Eventually(t, "the second sidecar spools", func() bool { return second.FailoverStatus().Pause != nil && second.Pending() > 0 })
	sent := stop()
	harness.CheckInOrder(t, harness.WaitRecords(t, f.Primary, f.topic, len(sent)), sent)
	if slices.ContainsFunc(harness.ReadTopic(t, f.Standby, f.topic), func(r *kgo.Record) bool { return !harness.IsCopy(r) }) {
		t.Error("a sidecar has written to the standby")
	}
}

func TestFailoverWithoutThePrimaryNamesWhoHasNotFollowed(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "retry: {deadline: 200ms}")
	first, second := f.sidecars[0], f.sidecars[1]
	producer := harness.FranzIdempotent.Producer(t, first, harness.ProducerOptions{})
	harness.MustSend(t, producer, f.topic, "before")
	f.mirror.CatchUp()
	f.toPrimary[0].Down()
	f.toStandby[1].Down()
	harness.MustSend(t, producer, f.topic, "between")

	post := func(query string) (int, string) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+first.Admin+httpapi.FailoverPath+"?"+query, nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	for query, want := range map[string]int{
		"": 400, "to=east": 400, "to=standby&wait=1": 400, "to=standby&timeout=0s": 400, "to=standby&skip_topic=[": 400,
		"to=standby&after=4": 409, "to=standby&only_planned=true": 409,
	} {
		if status, body := post(query); status != want {
			t.Errorf("%q got %d, want %d: %s", query, status, want, body)
		}
	}
	var result httpapi.FailoverResult
	if status, body := post("to=standby&after=0"); status != http.StatusOK || json.Unmarshal([]byte(body), &result) != nil || !result.Moved || result.Planned {
		t.Fatalf("the switch got %d: %s", status, body)
	}
	harness.MustSend(t, producer, f.topic, "after")
	wantOutput(t, first.Failover("status"), 0, "Active:   standby", "1, unplanned", "Not followed: 1 sidecar", "is absent until the primary returns")

	f.toPrimary[0].Up() // the first sidecar tells the primary, and that tells the second
	harness.Eventually(t, "the second sidecar follows", func() bool { return second.FailoverStatus().Decision.Number == 1 })
	harness.CheckOnce(t, harness.WaitRecords(t, f.Standby, f.topic, 3), []string{"before", "between", "after"})
}

func TestFailoverShowsAndReleasesAHeldGroup(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "")
	first, second := f.sidecars[0], f.sidecars[1]
	producer := harness.FranzIdempotent.Producer(t, second, harness.ProducerOptions{})
	harness.MustSend(t, producer, f.topic, "before")
	f.mirror.CatchUp()
	f.mirror.Stop() // so the group gets no offsets on the standby
	const group = "<marquee>ledger"
	consumer := harness.NewClient(t, second, kgo.ConsumerGroup(group), kgo.ConsumeTopics(f.topic), kgo.HeartbeatInterval(200*time.Millisecond))
	if err := cmp.Or(consumer.PollFetches(harness.Context(t)).Err(), consumer.CommitUncommittedOffsets(harness.Context(t))); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, first.Failover("to", "standby", "--yes", "--no-wait"), 0, "these groups would be held: "+group)
	harness.Eventually(t, "the other sidecar hears of the hold", func() bool {
		return slices.ContainsFunc(first.FailoverStatus().Sidecars, func(s httpapi.FleetSidecar) bool { return s.Held > 0 })
	})
	wantOutput(t, second.Failover("status"), 0, "of group "+group, "mend: ")
	if held := second.Metrics().Sum("weir_failover_held_consumers"); held != 1 {
		t.Errorf("the metric counts %v held consumers", held)
	}
	t.Run("console", func(t *testing.T) {
		b := startBrowser(t)
		b.do(chromedp.Navigate("http://" + second.Admin + "/"))
		b.await("the standby is active", "1, unplanned", "followed", "is absent until the primary returns", group)
		b.inspect("failover")
	})

	wantOutput(t, first.Failover("release"), 2, "say whom")
	wantOutput(t, first.Failover("release", "--group", group), 0, "Released on the standby")
	harness.MustSend(t, producer, f.topic, "after")
	for ctx := harness.Context(t); !slices.Contains(harness.Values(consumer.PollFetches(ctx).Records()), "after"); {
		if ctx.Err() != nil {
			t.Fatal("the group is still held")
		}
	}
	wantOutput(t, first.DLQ("audit"), 0, "held consumers may go on")
}
