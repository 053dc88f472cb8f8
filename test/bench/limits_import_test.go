//go:build bench

package bench

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
)

// repeating returns n copies of a text, and holds only one.
func repeating(n int, text string) io.Reader {
	copies := make([]io.Reader, n)
	for i := range copies {
		copies[i] = strings.NewReader(text)
	}
	return io.MultiReader(copies...)
}

func dlqClient(t *testing.T, sidecar *harness.Sidecar, token string) *dlq.Client {
	client, err := dlq.NewClient(dlq.ClientOptions{Addresses: []string{sidecar.Admin}, Token: token})
	growthMust(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestLimitsOfImports(t *testing.T) {
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	line := func(rest string) string { return `{"topic":"orders","partition":0,` + rest + "}\n" }
	large := line(`"value":"` + strings.Repeat("x", 100_000) + `"`)
	for _, c := range []struct {
		name    string
		file    io.Reader
		refusal string
	}{
		{"250 MB", repeating(2500, large), ""},
		{"2.5 GB", repeating(25_000, large), "more than 256 MiB"},
		{"100,000 empty records", repeating(100_000, line(`"value":""`)), ""},
		{"2.5 GB of errors", repeating(25_000, line(`"value":"","error":"`+strings.Repeat("x", 100_000)+`"`)), "more than 256 MiB"},
		{"a line of 1 GiB", repeating(1024, strings.Repeat("x", 1<<20)), "longer than 160 MiB"},
		{"ten million headers", strings.NewReader(line(`"value":"","headers":[` + strings.Repeat("{},", 1e7) + "{}]")), "headers"},
		{"a million levels", strings.NewReader(line(`"decoded_value":` + nested(1e6, "[", "", "]"))), "depth"},
	} {
		t.Run(c.name, func(t *testing.T) {
			sidecar := startCappedSidecar(t, cluster, harness.SidecarOptions{})
			start, refusal := time.Now(), ""
			if _, err := dlqClient(t, sidecar, "").Import(t.Context(), c.file, false); err != nil {
				refusal = err.Error()
			}
			reportLimit(t, time.Since(start), sidecar.Usage().PeakResident, refusal, c.refusal)
		})
	}
}
