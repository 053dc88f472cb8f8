package e2e

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/schema/schematest"
	"github.com/weirmq/weir/test/harness"
)

// onCallScene is a console over TLS with client certificates, of a sidecar that stores in Redis. The
// second operator, rival, works through a second sidecar of the same namespace.
type onCallScene struct {
	browser
	url            string
	cluster        *harness.Cluster
	relay          *harness.Relay
	redis          *harness.Redis
	registry       *schematest.Registry
	sidecar, rival *harness.Sidecar

	payments, orders, clicks, policy string
}

func TestBrowserOnCallWithRedisAndCertificates(t *testing.T) {
	t.Parallel()
	harness.Need(t, "pk12util")
	s := onCallScene{browser: startBrowser(t), cluster: harness.SharedBroker(t), redis: harness.StartRedis(t), registry: schematest.Start(t)}
	s.payments, s.orders, s.clicks = harness.CreateTopic(t, s.cluster, 1), harness.CreateTopic(t, s.cluster, 1), harness.CreateTopic(t, s.cluster, 1)
	s.relay = harness.StartRelay(t, s.cluster)
	s.policy = fmt.Sprintf(`team: shop
rules:
  - {topics: ['%s', '%s'], records: {require_headers: [trace]}, on_invalid: dead_letter, retry: {deadline: 200ms}, %s}
  - {topics: ['%s'], records: {require_key: true}, on_invalid: drop}
`, s.payments, s.orders, retryRule("1h", s.clicks), s.clicks)
	options := harness.SidecarOptions{
		Policies: map[string]string{"shop.yaml": s.policy, "floor.yaml": "baseline: {topics: ['*'], acks: all}\n"},
		Config:   fmt.Sprintf("shutdown_grace: 0s\nstore: {redis: '%s'}\nschema_registry: {url: '%s'}", s.redis.URL, s.registry.URL),
	}
	s.rival = harness.StartSidecar(t, s.cluster, options)
	admin, probes := harness.FreeAddr(t), harness.FreeAddr(t)
	options.Config += fmt.Sprintf("\nmetrics: %s\nadmin: {listen: '%s', tls: {cert_file: '%s', key_file: '%s', client_ca_file: '%s'}}",
		probes, admin, chromium.server.CertFile, chromium.server.KeyFile, chromium.caFile)
	s.sidecar, s.url = harness.NewSidecar(t, s.relay, options), "https://"+admin+"/"
	s.sidecar.Admin = probes // where the harness waits for it
	s.sidecar.Restart()
	s.do(chromedp.Navigate(s.url))
	s.await("oncall at ", "Nothing needs attention")

	for _, step := range []struct {
		name string
		run  func(onCallScene)
	}{
		{"outage", onCallScene.outage}, {"mend", onCallScene.mend}, {"filter", onCallScene.filter},
		{"ticks", onCallScene.ticks}, {"stop", onCallScene.stop}, {"policy", onCallScene.reload}, {"store", onCallScene.storeOutage},
	} {
		if !t.Run(step.name, func(t *testing.T) { s.T = t; step.run(s) }) {
			return
		}
	}
}

// turn waits until an action has brought another page.
func (s onCallScene) turn(action func()) {
	s.Helper()
	browserGet(s.browser, chromedp.Evaluate[bool](`document.querySelector('main > *').wasShown = true`))
	action()
	harness.Eventually(s.T, "another page is shown", func() bool {
		return browserGet(s.browser, chromedp.Evaluate[bool](`!!document.querySelector('main h1') && !document.querySelector('main > *').wasShown`))
	})
}

func (s onCallScene) visit(hash string) {
	s.Helper()
	s.turn(func() { browserGet(s.browser, chromedp.Evaluate[string](fmt.Sprintf(`location.hash = %q`, hash))) })
}

// follow presses a link or a button that brings another page.
func (s onCallScene) follow(label string) {
	s.Helper()
	s.turn(func() { s.press(label, kb.Enter) })
}

// awaitFirst waits until the overview opens with these words.
func (s onCallScene) awaitFirst(words string) {
	s.Helper()
	harness.Retry(s.T, "the overview opens with "+words, func() error {
		first := browserGet(s.browser, chromedp.Evaluate[string](`document.querySelector('h1')?.parentNode.nextSibling?.innerText ?? ''`))
		if !strings.HasPrefix(first, words) {
			return fmt.Errorf("it opens with %q", first)
		}
		return nil
	})
}

func (s onCallScene) outage() {
	traced := func(value string) *kgo.Record {
		return &kgo.Record{Topic: s.orders, Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "trace"}}}
	}
	producer := harness.Franz.Producer(s.T, s.sidecar, harness.ProducerOptions{})
	defer producer.Close()
	producer.Send(traced("before"))
	if said := (consoleTools{s.T, s.sidecar}).run("a\nb\n", "produce", s.clicks); !strings.Contains(said.Stdout+said.Stderr, "their rule dropped") {
		s.Errorf("of records that are dropped, weir produce says %+v", said)
	}
	dlqSend(s.T, s.sidecar, harness.Franz, harness.Records(s.orders, harness.Numbered("order", 120)...)...)
	s.relay.Down()
	producer.Send(traced("during"))
	s.awaitFirst("The cluster is unreachable")
	s.await("The outbox holds 1 record of "+s.orders, "Rules have dropped 2 records of "+s.clicks, s.clicks+"\n\t2\t", s.orders+"\n\t120\t")
	s.inspect("outage")

	s.relay.Up()
	s.await("0 records wait in the outbox", "cluster healthy", "all closed")
	s.awaitFirst("Rules have dropped")
	harness.CheckOnce(s.T, harness.ReadTopic(s.T, s.cluster, s.orders), []string{"before", "during"})
}

func (s onCallScene) mend() {
	binary, avro := []byte("\x00\xff\r\n"), s.registry.Sample("avro").Data
	dlqSend(s.T, s.sidecar, harness.Franz,
		&kgo.Record{Topic: s.payments, Key: binary, Value: []byte(`{"card":4111111111111111111,"amount":-5,"note":"<marquee>"}`),
			Headers: []kgo.RecordHeader{{Key: "raw", Value: binary}, {Key: "lines", Value: []byte("a\r\nb")}, {Key: "null"}, {Key: "old"}}},
		&kgo.Record{Topic: s.payments, Value: avro})
	stored := exportedRecords(s.T, s.rival, "--topic", s.payments)
	id := stored[0].ID.String()
	s.visit("#/letters/" + id)
	s.press("Mend", kb.Enter)
	s.await("It breaks its rule", "Nothing is changed")
	s.retype("Header 1, value", "0g")
	s.await("Header 1, value: hex has two of the digits")
	s.retype("Header 1, value", "00 ff 0d 0a")
	s.press("Remove header 4", kb.Enter)
	s.press("Add a header", kb.Enter+"trace")
	const value = `{"card":4111111111111111111,"amount":5,"note":"<marquee>"}`
	s.retype("Value", value)
	s.await("It passes its rule", `-   "amount": -5,`, `+   "amount": 5,`, `- "old": (null)`, `+ "trace": ""`)
	s.inspect("mend")

	harness.MustRun(s.T, harness.Command{
		Path: harness.Binary(s.T), Args: []string{"dlq", "import", "-", "--admin", s.rival.Admin}, Stdin: `{"id":"` + id + `","key":{"base64":"AP4="}}`,
	})
	s.press("Save and replay", kb.Enter)
	s.await("somebody else has mended it", "Their change", "00 fe")
	s.inspect("conflict")
	s.press("Apply my edits to theirs", kb.Enter)
	s.await("It passes its rule")
	s.press("Save and replay", kb.Enter)
	s.press("Replay 1 record", kb.Enter)
	s.await("Replayed 1 record")
	s.follow("Close")
	s.await("kept as history", "Earlier version 2")

	s.visit("#/letters/" + stored[1].ID.String() + "/mend")
	s.await("Mend " + stored[1].ID.String())
	decoded := browserGet(s.browser, chromedp.Evaluate[string](`document.querySelector('[aria-label=Value]').value`))
	s.retype("Value", strings.Replace(decoded, `"SETTLED"`, `"LOST"`, 1))
	s.await("the value does not fit its schema", "must be one of NEW, SETTLED")
	s.retype("Value", strings.Replace(decoded, `"p-1"`, `"p-2"`, 1))
	s.await(`+   "id": "p-2"`, "It breaks its rule")
	s.press("Add a header", kb.Enter+"trace")
	s.press("Save and replay", kb.Enter)
	s.press("Replay 1 record", kb.Enter)
	s.await("Replayed 1 record")
	s.follow("Close")

	sent := harness.ReadTopic(s.T, s.cluster, s.payments)
	wantHeaders := fmt.Sprintf("%#v", []kgo.RecordHeader{{Key: "raw", Value: binary}, {Key: "lines", Value: []byte("a\r\nb")}, {Key: "null"}, {Key: "trace", Value: []byte{}}})
	if len(sent) != 2 || string(sent[0].Key) != "\x00\xfe" || string(sent[0].Value) != value || fmt.Sprintf("%#v", sent[0].Headers) != wantHeaders {
		s.Fatalf("the topic has %d records, and the first is %+v", len(sent), sent[0])
	}
	if sent[1].Key != nil || !bytes.Equal(sent[1].Value, bytes.Replace(avro, []byte("p-1"), []byte("p-2"), 1)) {
		s.Errorf("the Avro record arrived as %q: %q", sent[1].Key, sent[1].Value)
	}

	reportFailure(s.T, s.rival, sent[0], "")
	s.visit("#/letters?state=delayed")
	s.await("due in 59 min")
	s.press(browserGet(s.browser, chromedp.Evaluate[string](`document.querySelector('a.mono').innerText`)), kb.Enter)
	s.await("+05:30 (in 59 min), for " + s.clicks)
	s.visit("#/")
	s.await("120 dead letters", "1 record for a later retry")
}

func (s onCallScene) filter() {
	s.visit("#/letters")
	s.retype("Topic", "none, "+s.orders)
	s.press("Filter", kb.Enter)
	s.await("120 records, oldest first", "Since (Asia/")
	earlier := time.Now().In(time.FixedZone("", 5*3600+1800)).Add(-30 * time.Minute)
	for typed, want := range map[string]string{
		"2020-12-29 9:05":         "2020-12-29 09:05:00+05:30",
		"2020-12-29t09:05:07.250": "2020-12-29 09:05:07.250+05:30",
		earlier.Format("15:04"):   earlier.Format("2006-01-02 15:04:00-07:00"),
		"2 h":                     "2 h",
	} {
		s.retype("Since", typed)
		s.follow("Filter")
		if got := browserGet(s.browser, chromedp.Evaluate[string](`document.querySelector('#since').value`)); got != want {
			s.Errorf("%q is read as %q, want %q", typed, got, want)
		}
		s.await("120 records, oldest first")
	}
	s.retype("Since", "2026-02-31")
	s.press("Filter", kb.Enter)
	s.await("There is no such time as 2026-02-31")
}

func (s onCallScene) ticks() {
	var ids []string
	for _, r := range exportedRecords(s.T, s.rival, "--topic", s.orders) {
		ids = append(ids, r.ID.String())
	}
	s.visit("#/letters?id=" + strings.Join(ids[:5], "&id="))
	s.await("5 records, oldest first")
	s.press("Select "+ids[1], " ")
	s.press("Purge 1 selected", kb.Enter)
	s.await("1 record will be deleted", ids[1]+" of "+s.orders)
	s.press("Purge 1 record", kb.Enter)
	s.await("Purged 1 record")
	s.follow("Close")
	s.await("4 records, oldest first")

	s.visit("#/letters?topic=" + s.orders)
	s.await("119 records, oldest first")
	s.press("Select "+ids[0], " ")
	s.follow("Next page")
	s.press("Select "+ids[60], " ")
	s.follow(ids[61])
	s.follow("← Dead letters")
	s.await("119 records, oldest first", "First page", "1 on other pages")
	s.press("Purge 2 selected", kb.Enter)
	s.await("2 records will be deleted", ids[0]+" of", ids[60]+" of")
	s.inspect("ticked")
	s.press("Purge 2 records", kb.Enter+kb.Enter)
	s.await("Purged 2 records")
	left := exportedRecords(s.T, s.rival, "--topic", s.orders)
	if len(left) != 117 || slices.ContainsFunc(left, func(r dlq.Record) bool { return slices.Contains([]string{ids[0], ids[1], ids[60]}, r.ID.String()) }) {
		s.Errorf("%d records are left, or a ticked one among them", len(left))
	}
	s.follow("Close")
	s.visit("#/audit")
	s.await("2 purged, 0 left pending\n\t\noperator at 127.0.0.1, certificate oncall\n\t\n" + s.orders)
}

func (s onCallScene) stop() {
	s.visit("#/letters?topic=" + s.orders)
	s.press("Replay all 117", kb.Enter)
	s.press("Skip checks", " ")
	s.press("Records a second", "2")
	s.press("Replay 117 records", "")
	at := browserGet(s.browser, chromedp.Evaluate[[]float64](`(r => [r.x + 8, r.y + 8])(document.activeElement.getBoundingClientRect())`))
	s.do(chromedp.MouseClickXY(at[0], at[1]), chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(2)))
	harness.Eventually(s.T, "the replay goes on", func() bool { return len(harness.ReadTopic(s.T, s.cluster, s.orders)) >= 2+2 })
	s.press("Stop", kb.Enter)
	s.await("Stopped.")
	s.inspect("stopped")
	sent := len(harness.ReadTopic(s.T, s.cluster, s.orders)) - 2
	s.await(fmt.Sprintf("Replayed %d records", sent), fmt.Sprintf("Left pending: %d records", 117-sent))
	s.follow("Close")
	audit := s.rival.DLQ("audit").Stdout
	replays := regexp.MustCompile(`(\d+) replayed, (\d+) left pending.* `+s.orders).FindAllStringSubmatch(audit, -1)
	if len(replays) != 1 || replays[0][1] != strconv.Itoa(sent) || replays[0][2] != strconv.Itoa(117-sent) {
		s.Errorf("%d of 117 were sent in one replay, and the audit log has:\n%s", sent, audit)
	}

	command := harness.StartWeir(s.T, "dlq", "replay", "--topic", s.orders, "--yes", "--skip-checks", "--rate", "4", "--admin", s.rival.Admin)
	harness.WaitRecords(s.T, s.cluster, s.orders, 2+sent+2)
	command.Signal(syscall.SIGINT)
	code := command.Wait()
	more := len(harness.ReadTopic(s.T, s.cluster, s.orders)) - 2 - sent
	figures := regexp.MustCompile(fmt.Sprintf(`Replayed %d records in .*\nLeft pending: %d records, not reached`, more, 117-sent-more))
	if code != 1 || !figures.MatchString(command.Stdout()) {
		s.Errorf("an interrupted command sent %d more, exited with %d, and said: %s%s", more, code, command.Stdout(), command.Log())
	}
}

func (s onCallScene) reload() {
	write := func(policy string) {
		s.sidecar.WritePolicy("shop.yaml", policy)
		s.sidecar.Signal(syscall.SIGHUP)
	}
	hash := func() string {
		return browserGet(s.browser, chromedp.Evaluate[string](`document.querySelector('dd .mono').innerText`))
	}
	s.visit("#/policy")
	s.await("Team shop", "Baseline’s hash", "floor.yaml:1")
	before := hash()
	write(s.policy + "  - {topics: [other], ack: all}\n")
	s.await("do not load", "shop.yaml:5")
	s.inspect("broken-policy")
	s.visit("#/")
	s.awaitFirst("The policy’s files do not load")
	s.visit("#/policy")
	s.await("Team shop")
	write(s.policy + "  - {topics: [other], acks: 1}\n")
	s.await("Topics: other")
	s.retype("Topic", "other")
	s.follow("What applies?")
	s.await("In force: team shop", "all baseline", "The team asks for 1 (shop.yaml:5")
	s.inspect("baseline")
	if after := hash(); len(after) != 16 || after == before {
		s.Errorf("the policy's hash was %q, and is %q", before, after)
	}
}

func (s onCallScene) storeOutage() {
	s.visit("#/")
	s.awaitFirst("Rules have dropped")
	s.redis.Kill()
	s.awaitFirst("The store cannot be read")
	s.redis.Restart()
	s.awaitFirst("Rules have dropped")
}
