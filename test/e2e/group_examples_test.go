package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// crashGroupExample kills an example right after the work on its first record, runs it again until it has printed
// last, and returns all that it printed.
func crashGroupExample(t *testing.T, name string, values []string, last string) []string {
	cluster := harness.SharedBroker(t)
	topic := harness.CreateTopic(t, cluster, 1)
	harness.Dial(t, cluster.Bootstrap()[0]).Produce(topic, 0, harness.PlainBatch(values...))
	args := []string{"-bootstrap", cluster.Bootstrap()[0], "-topic", topic, "-group", harness.UniqueName(t)}
	service := harness.Start(t, harness.Command{
		Path: harness.Build(t, "./examples/"+name), Args: append(args, "-work", "1h"), Dir: t.TempDir(),
	})
	harness.Eventually(t, "the first record", func() bool { return strings.Contains(service.Stdout(), "\n") })
	service.Kill()
	service.Args = args
	service.Launch()
	harness.Eventually(t, "the last record", func() bool { return strings.Contains(service.Stdout(), last) })
	if code := service.Terminate(); code != 0 {
		t.Errorf("the example exited with %d", code)
	}
	return strings.Split(strings.TrimSpace(service.Stdout()), "\n")
}

func wantGroupExampleLines(t *testing.T, got []string, verb string, values ...[]string) {
	t.Helper()
	var want []string
	for _, value := range slices.Concat(values...) {
		want = append(want, fmt.Sprintf("%s %q", verb, value))
	}
	if !slices.Equal(got, want) {
		t.Errorf("it printed %q, want %q", got, want)
	}
}

func TestGroupExampleAtMostOnceLosesTheRestOfABatch(t *testing.T) {
	t.Parallel()
	values := harness.Numbered("alert", 25)
	got := crashGroupExample(t, "at-most-once", values, "alert-24")
	wantGroupExampleLines(t, got, "sent", values[:1], values[10:])
}

func TestGroupExampleAtLeastOnceRepeatsARecord(t *testing.T) {
	t.Parallel()
	values := harness.Numbered("product", 25)
	got := crashGroupExample(t, "at-least-once", values, "product-24")
	wantGroupExampleLines(t, got, "indexed", values[:1], values)
}

func TestGroupExampleIdempotentWriteCountsEachPaymentOnce(t *testing.T) {
	t.Parallel()
	var payments []string
	for _, id := range []string{"p1", "p2", "p2", "p3"} { // the producer sent one twice
		payments = append(payments, fmt.Sprintf(`{"id": %q, "account": "a", "cents": 100}`, id))
	}
	got := crashGroupExample(t, "idempotent-write", payments, "p3")
	want := []string{`applied "p1": "a" has 100`, `skipped "p1"`, `applied "p2": "a" has 200`, `skipped "p2"`, `applied "p3": "a" has 300`}
	if !slices.Equal(got, want) {
		t.Errorf("it printed %q, want %q", got, want)
	}
}
