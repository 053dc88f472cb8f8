//go:build bench

package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

const (
	asClient         = "sasl: {mechanism: PLAIN, as_client: true}"
	identityPassword = "bench"
)

func userName(i int) string { return fmt.Sprint("user-", i) }

func brokerWithUsers(t *testing.T, users int) (cluster *harness.Cluster, usersFile string) {
	var lines strings.Builder
	for i := range users {
		fmt.Fprintf(&lines, "%s:%s\n", userName(i), identityPassword)
	}
	usersFile = harness.WriteFile(t, filepath.Join(t.TempDir(), "users"), lines.String())
	return harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set:           []string{"sasl.enabled.mechanisms=PLAIN", "sasl.users.location=" + usersFile},
		ClientOptions: harness.Login{Mechanism: "PLAIN", User: userName(0), Password: identityPassword}.Options(),
	}), usersFile
}

// Whatever a principal costs, it costs for each batch, so single records show it best.
func TestAsClientPerRecord(t *testing.T) {
	const singles, batched = 3000, 200_000
	cluster, users := brokerWithUsers(t, 1)
	topic := harness.CreateTopic(t, cluster, 1)
	names, sidecars := []string{"one credential", "as_client"}, []*harness.Sidecar{
		harness.StartSidecar(t, cluster, harness.SidecarOptions{
			Upstream: fmt.Sprintf("sasl: {mechanism: PLAIN, username: %s, password: %s}", userName(0), identityPassword), Config: "sasl: {users_file: '" + users + "'}",
		}),
		harness.StartSidecar(t, cluster, harness.SidecarOptions{Upstream: asClient}),
	}
	var conns [2]*harness.Conn
	var clients [2]*kgo.Client
	for i, sidecar := range sidecars {
		conns[i] = harness.DialAs(t, sidecar.Addr, userName(0), identityPassword)
		login := harness.Login{Mechanism: "PLAIN", User: userName(0), Password: identityPassword}
		clients[i] = harness.NewClient(t, sidecar, append(login.Options(), kgo.DefaultProduceTopic(topic))...)
		roundTrips(t, conns[i], topic, singles)
	}
	var samples [2][]time.Duration
	var cpu [2]time.Duration
	var rates [2][]float64
	for range pathRounds {
		for i, sidecar := range sidecars {
			before := sidecar.Usage().CPU
			samples[i] = append(samples[i], roundTrips(t, conns[i], topic, singles)...)
			cpu[i] += sidecar.Usage().CPU - before
			rates[i] = append(rates[i], batched/timeSmallRecords(t, clients[i], batched).Seconds()/1000)
		}
	}
	for i, name := range names {
		target := [...]string{"", "the same"}[i]
		report(t, "one 1 kB record, "+name, fmt.Sprintf("median %d µs", quantile(samples[i], 0.5).Microseconds()), target)
		report(t, "sidecar's CPU for that", fmt.Sprintf("%.1f µs", float64(cpu[i].Microseconds())/(pathRounds*singles)), target)
		report(t, "batches of 100-byte records, "+name, spread(rates[i], "thousand/s"), target)
	}
}

func timeSmallRecords(t *testing.T, client *kgo.Client, records int) time.Duration {
	var failed atomic.Int64
	count := func(record *kgo.Record, err error) {
		if err != nil || record.Offset < 0 {
			failed.Add(1)
		}
	}
	value, start := make([]byte, 100), time.Now()
	for range records {
		client.Produce(context.Background(), &kgo.Record{Value: value}, count)
	}
	if err := client.Flush(harness.Context(t)); err != nil || failed.Load() > 0 {
		t.Fatalf("%d of %d records failed: %v", failed.Load(), records, err)
	}
	return time.Since(start)
}

// Each principal sees every topic, writes to one and reads from it, and then spools in an outage.
func TestManyPrincipals(t *testing.T) {
	const principals, topics, spooled = 200, 100, 5
	cluster, _ := brokerWithUsers(t, principals)
	var names []string
	for range topics {
		names = append(names, harness.CreateTopic(t, cluster, 1))
	}
	relay := harness.StartRelay(t, cluster)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Upstream: asClient, Rule: "retry: {deadline: 1s}"})
	var conns []*harness.Conn
	start := time.Now()
	for i := range principals {
		conn := harness.DialAs(t, sidecar.Addr, userName(i), identityPassword)
		harness.Call[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 12})
		roundTrips(t, conn, names[i%topics], 20)
		harness.Call[*kmsg.FetchResponse](conn, harness.FetchRequest(names[i%topics], 1, 1<<20))
		conns = append(conns, conn)
	}
	report(t, "a principal's first connection and 20 writes", fmt.Sprintf("%d ms", time.Since(start).Milliseconds()/principals), "")
	report(t, "sidecar's connections to the broker", fmt.Sprint(sidecar.Metrics().Sum("weir_upstream_connections")), "")
	report(t, "sidecar's peak memory: 200 principals, 100 topics", mebibytes(sidecar.Usage().PeakResident), "128 MiB")

	relay.Down()
	for range spooled {
		for i, conn := range conns {
			if response := conn.Produce(names[i%topics], 0, harness.PlainBatch(string(sidecarValue()))); response.ErrorCode != 0 {
				t.Fatalf("got %+v", response)
			}
		}
	}
	relay.Up()
	start = time.Now()
	sidecar.DLQ("drain")
	report(t, "their 200 spools drain in", fmt.Sprintf("%.1f s", time.Since(start).Seconds()), "")
	report(t, "sidecar's peak memory after that", mebibytes(sidecar.Usage().PeakResident), "128 MiB")
}
