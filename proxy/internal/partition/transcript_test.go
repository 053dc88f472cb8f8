package partition

// A transcript in testdata shows one partition's lanes and outbox at work. Lines that begin with > are events, and the
// indented lines below each are what the sidecar then does. The test plays the events and compares the rest, so a
// change of behaviour is a diff. WEIR_WRITE_TRANSCRIPTS=1 writes the files again.
//
//	> rule on_exhausted=spool on_invalid=dead_letter deadline=1s
//	> client SEQUENCES      producer 7 sends a batch, such as 0-2. Each record's value is its sequence
//	> broker ok OFFSET      the oldest attempt that is out is written there,
//	> broker ERROR_NAME     or gets this error,
//	> broker lost           or its connection breaks,
//	> broker down           or cannot be made
//	> wait DURATION
//	> kill                  the sidecar is killed, and starts again

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/lanecache"
)

// transcriber is a host that writes down what the owner asks for. Its store is the simulation's, and its broker the transcript's reader.
type transcriber struct {
	*scenario
	out      strings.Builder
	attempts []func(delivery.Outcome)
}

func TestTranscripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there is no transcript")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, string(want))
			if os.Getenv("WEIR_WRITE_TRANSCRIPTS") != "" {
				err = os.WriteFile(path, []byte(got), 0o644)
			} else if got != string(want) {
				t.Errorf("the sidecar did otherwise:\n%s", got)
			}
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}

func play(t *testing.T, transcript string) string {
	r := &transcriber{scenario: newScenario(t)}
	r.w.broker.nextID = 511
	r.start()
	for line := range strings.Lines(transcript) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		r.out.WriteString(line)
		if event, ok := strings.CutPrefix(line, "> "); ok {
			r.do(strings.Fields(event))
			r.w.pass(40 * time.Millisecond) // long enough for the store, and shorter than any pause
		}
	}
	return r.out.String()
}

func (r *transcriber) start() {
	r.dead = true
	r.simSidecar, r.attempts = &simSidecar{w: r.w, window: 1 << 20, lanes: lanecache.New(1 << 20)}, nil
	r.owner = New(Options{Host: r, Breaker: r, Backlog: r.w.store.backlog(), Foreign: func(int64) bool { return false }})
	r.owner.Step()
}

func (r *transcriber) do(event []string) {
	switch event[0] {
	case "rule":
		r.setRule(event[1:])
	case "client":
		r.send(event[1])
	case "broker":
		done := r.attempts[0]
		r.attempts = r.attempts[1:]
		done(r.outcome(event[1:]))
	case "wait":
		r.w.pass(r.duration(event[1]))
	case "kill":
		r.start()
	default:
		r.t.Fatalf("unknown event %q", event)
	}
}

func (r *transcriber) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		r.t.Fatal(err)
	}
	return d
}

func (r *transcriber) setRule(settings []string) {
	for _, setting := range settings {
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "on_exhausted":
			r.w.rule.OnExhausted = policy.Action(value)
		case "on_invalid":
			r.w.rule.OnInvalid = policy.Action(value)
		case "deadline":
			r.w.rule.Retry.Deadline = r.duration(value)
		default:
			r.t.Fatalf("unknown setting %q", setting)
		}
	}
}

func (r *transcriber) send(sequences string) {
	var first, last int
	if _, err := fmt.Sscanf(sequences, "%d-%d", &first, &last); err != nil {
		r.t.Fatal(err)
	}
	var records []wire.Record
	for n := first; n <= last; n++ {
		records = append(records, wire.Record{Timestamp: simStart.UnixMilli(), Value: []byte(strconv.Itoa(n))})
	}
	b := wire.NewBatch(wire.CodecNone, records)
	b.Stamp(7, 0, int32(first))
	r.submitWithin(b, r.w.rule, 30*time.Second, func(o delivery.Outcome) {
		switch {
		case o.Code != 0:
			r.say("respond to %s: %s", sequences, kerr.TypedErrorForCode(o.Code).Message)
		case o.Offset < 0:
			r.say("respond to %s: success, without an offset", sequences)
		default:
			r.say("respond to %s: offset %d", sequences, o.Offset)
		}
	})
}

func (r *transcriber) outcome(words []string) delivery.Outcome {
	switch words[0] {
	case "ok":
		offset, _ := strconv.ParseInt(words[1], 10, 64)
		return delivery.Success(offset)
	case "lost":
		return delivery.TryAgain("connection lost")
	case "down":
		return delivery.NotSent("connection refused")
	}
	for code := range int16(100) {
		if err := kerr.TypedErrorForCode(code); err != nil && err.Message == words[0] {
			return refusal(err)
		}
	}
	r.t.Fatalf("unknown outcome %q", words)
	return delivery.Outcome{}
}

func (r *transcriber) say(format string, args ...any) {
	fmt.Fprintf(&r.out, "    "+format+"\n", args...)
}

func showIdentity(id store.Identity) string {
	return fmt.Sprintf("producer %d.%d, sequences %d-%d", id.Producer.ID, id.Producer.Epoch, id.Sequence, id.Sequence+id.Records-1)
}

func (r *transcriber) Random() float64 { return 0.5 }

func (r *transcriber) Send(a delivery.Attempt, done func(delivery.Outcome)) {
	r.say("send %v as %s", numbersOf(a.Batch), showIdentity(a.Identity))
	r.attempts = append(r.attempts, done)
}

func (r *transcriber) NewProducer(client string, done func(store.Producer, delivery.Outcome)) {
	r.say("get a producer ID")
	r.scenario.NewProducer(client, done)
}

func (r *transcriber) Search(query delivery.Query, done func(delivery.SearchResult)) {
	r.say("search the log for %s: it is not there", showIdentity(query.Identity))
	r.later(time.Millisecond, func() { done(delivery.SearchResult{Result: delivery.Absent}) })
}

func (r *transcriber) Report(success bool) {
	if open := r.breaker != Closed; open == success {
		r.say("%s the breaker", map[bool]string{true: "close", false: "open"}[success])
	}
	r.scenario.Report(success)
}

func (r *transcriber) Commit(tx *store.Tx, done func(error)) {
	r.say("commit")
	for _, e := range tx.Add {
		r.sayEntry("add", e.Batch, &e.Meta)
	}
	for _, m := range tx.Update {
		r.sayEntry("update", r.w.store.entries[m.ID].Batch, &m)
	}
	for _, ref := range tx.Delete {
		r.say("    delete %v", numbersOf(r.w.store.entries[ref.ID].Batch))
	}
	for _, lane := range tx.Lanes {
		binding := fmt.Sprintf("from %d on as producer %d.%d", lane.Base, lane.Bound.ID, lane.Bound.Epoch)
		if lane.Retired {
			binding = "binding retired"
		}
		r.say("    lane: mark %d, %s", lane.Mark, binding)
	}
	r.later(time.Millisecond, func() { done(r.w.store.apply(tx)) })
}

func (r *transcriber) sayEntry(verb string, b wire.Batch, m *store.Meta) {
	where := map[store.State]string{store.Outbox: "outbox", store.Dead: "dead letter"}[m.State]
	if m.Identity != nil {
		where += ", as " + showIdentity(*m.Identity)
	}
	r.say("    %s %v (%s): %s", verb, numbersOf(b), m.Reason, where)
}
