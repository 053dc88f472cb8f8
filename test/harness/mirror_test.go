package harness_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
)

func TestAMirrorChangesOffsetsAndTranslatesGroupsEarly(t *testing.T) {
	t.Parallel()
	a, b := harness.StartFake(t), harness.StartFake(t)
	topic := harness.CreateTopic(t, a, 1)
	send := func(to harness.Endpoint, values []string) {
		harness.MustSend(t, harness.FranzIdempotent.Producer(t, to, harness.ProducerOptions{}), topic, values...)
	}
	translated := func(m *harness.Mirror, from, to harness.Endpoint, offset int64) int64 {
		var at kadm.Offsets
		at.AddOffset(topic, 0, offset, -1)
		if err := harness.NewAdmin(t, from).CommitAllOffsets(t.Context(), "ledger", at); err != nil {
			t.Fatal(err)
		}
		m.CatchUp()
		committed, err := harness.NewAdmin(t, to).FetchOffsets(t.Context(), "ledger")
		if err != nil {
			t.Fatal(err)
		}
		return committed[topic][0].At
	}
	options, values := harness.MirrorOptions{Topics: []string{topic}, Shift: 100}, harness.Numbered("record", 20)

	send(a, values[:10])
	forth := harness.StartMirror(t, a, b, options)
	if got := translated(forth, a, b, 7); got != 105 {
		t.Errorf("7 became %d, want 105", got)
	}
	back := harness.StartMirror(t, b, a, options)
	send(b, values[10:])
	if got := translated(back, b, a, 115); got != 13 {
		t.Errorf("115 became %d, want 13", got)
	}
	forth.CatchUp()
	harness.CheckInOrder(t, harness.ReadTopic(t, a, topic), values)
	harness.CheckInOrder(t, harness.ReadTopic(t, b, topic), values)
}
