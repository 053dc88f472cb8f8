//go:build chaos && linux

package chaos

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/schema/schematest"
	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

// startNewClients starts those that need what the first release lacks.
func (l *load) startNewClients() {
	l.actor("keys@1,2").produceKeys(0, 1)
	l.actor("keys@2,3").produceKeys(1, 2)
	l.actor("typed@1").produceTyped(0)
	l.actor("typed@2").produceTyped(1)
	l.actor("bare@1").produceBare(harness.Sarama, 0)
	l.actor("bare@3").produceBare(harness.FranzIdempotent, 2)
	l.actor("forbidden@2").produceForbidden(1)
	l.actor("ledger@2").consumeWithFranz(retryGroup, 1, l.actor("reporter@2").failSome(1))
	l.actor("queue-a@3").share(2)
	l.actor("queue-b@3").share(2)
}

// produceKeys gives each key a few values, one after the other and through any of the sidecars, and then leaves it.
func (a *actor) produceKeys(sidecars ...int) {
	var senders []func(...*kgo.Record)
	for _, sidecar := range sidecars {
		senders = append(senders, a.sender(harness.FranzIdempotent, sidecar, harness.ProducerOptions{}))
	}
	a.producers.repeat(func() {
		key := a.sent/4 + rand.IntN(2)
		r := a.record(history.Event{Topic: keyedTopic, Partition: int32(key) % a.partitions(keyedTopic), Key: fmt.Sprint(a.number, ":", key)})
		a.note(history.Unstorable, r)
		senders[rand.IntN(len(senders))](r)
	})
}

// produceBare writes where only the baseline holds.
func (a *actor) produceBare(client harness.Client, sidecar int) {
	send := a.sender(client, sidecar, harness.ProducerOptions{})
	a.producers.repeat(func() {
		r := a.anyRecord(bareTopic, "")
		if !client.Idempotent {
			a.note(history.Unstorable, r)
		}
		send(r)
	})
}

// produceForbidden may only read. The sidecar's own principal may write, so a success shows that it was used instead.
func (a *actor) produceForbidden(sidecar int) {
	producer := harness.Franz.Producer(a.t, a.sidecars[sidecar], harness.ProducerOptions{Login: login(readingUser), NoRetries: true})
	a.producers.repeat(func() {
		r := a.anyRecord(spoolTopic, "")
		a.note(history.Fail, r)
		switch err := producer.Send(r)[0].Err; {
		case err == nil:
			a.t.Errorf("%s was acknowledged to a user who may not write", r.Value)
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			a.succeeded.Add(1)
		}
		time.Sleep(2 * pace)
	})
}

// frameBytes is what comes before the text in a value of [typedTopic]: a schema's ID, and the length of an Avro string.
const frameBytes = 6

// text returns the value by which the history knows a record.
func text(value []byte) string {
	if len(value) > frameBytes && value[0] == 0 {
		return string(value[frameBytes:])
	}
	return string(value)
}

func (a *actor) register() uint32 {
	return a.registry.Add(typedTopic+"-value", sr.Schema{
		Schema: fmt.Sprintf(`{"type": "record", "name": "V%d_%d", "fields": [{"name": "text", "type": "string"}]}`, a.number, a.sent),
	})
}

// frame makes a value valid Avro, unless it claims more bytes than it has.
func frame(r *kgo.Record, schema uint32, missing int) {
	r.Value = schematest.Frame(schema, string(rune(2*(len(r.Value)+missing)))+string(r.Value))
}

// produceTyped takes a new schema now and then, so that the registry's absence matters. A few of its records do not fit theirs.
func (a *actor) produceTyped(sidecar int) {
	send, schema := a.sender(harness.FranzIdempotent, sidecar, harness.ProducerOptions{Linger: 2 * time.Millisecond}), a.register()
	a.producers.repeat(func() {
		if rand.IntN(40) == 0 {
			schema = a.register()
		}
		records, partition := make([]*kgo.Record, 1+rand.IntN(3)), rand.Int32N(a.partitions(typedTopic))
		for i := range records {
			r := a.record(history.Event{Topic: typedTopic, Partition: partition})
			if records[i] = r; rand.IntN(40) == 0 {
				a.note(history.Fail, r)
				frame(r, schema, 1)
			} else {
				a.unread.add(shareGroup, text(r.Value))
				frame(r, schema, 0)
			}
		}
		send(records...)
	})
}

// failSome reports a tenth of the records, each once, which the history takes for a write to the retry topic.
// It leaves out the mirror's copies, whose retries would pass for copies too.
func (a *actor) failSome(sidecar int) func(*kgo.Record) {
	reported, client := map[string]bool{}, &http.Client{Timeout: 2 * time.Second}
	return func(r *kgo.Record) {
		value := text(r.Value)
		if r.Topic != typedTopic || harness.IsCopy(r) || !strings.HasSuffix(value, "0") || reported[value] || !a.reporting.TryLock() {
			return
		}
		defer a.reporting.Unlock()
		reported[value] = true
		retry := &kgo.Record{Topic: retryTopic, Partition: r.Partition, Value: r.Value}
		a.note(history.Send, retry)
		a.note(history.Buried, retry)
		body, _ := json.Marshal(dlq.Failure{Group: retryGroup, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Error: "it ends in 0", Attempts: 1, Principal: a.login.User})
		for range 1 + rand.IntN(2) { // the sidecar must know a second for a repetition
			response, err := client.Post("http://"+a.sidecars[sidecar].Admin+"/api/v1/dlq/failures", "application/json", bytes.NewReader(body))
			if err != nil {
				return
			}
			response.Body.Close()
			if response.StatusCode == http.StatusOK {
				a.history.Add(history.Event{Kind: history.Ack, Topic: retryTopic, Partition: r.Partition, Offset: -1, Value: value})
				a.succeeded.Add(1)
			}
		}
	}
}

// share releases some records at their first delivery, and counts a record as had only when it accepts it.
func (a *actor) share(sidecar int) {
	client := harness.NewClient(a.t, a.via(sidecar), kgo.ClientID(a.name), kgo.ShareGroup(shareGroup), kgo.ConsumeTopics(typedTopic), kgo.FetchMaxWait(500*time.Millisecond))
	a.consumers.repeat(func() {
		for r := range client.PollFetches(a.consumers.ctx).RecordsAll() {
			if r.DeliveryCount() == 1 && rand.IntN(10) == 0 {
				r.Ack(kgo.AckRelease)
				continue
			}
			a.read(history.Acquired, shareGroup, r)
			r.Ack(kgo.AckAccept)
			a.succeeded.Add(1)
		}
	})
}
