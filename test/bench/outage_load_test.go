//go:build bench

package bench

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// TestOutageOfManyPartitions offers 5,000 records a second, to one partition after another, for the
// first 15 s of an outage. Then the cluster returns, and every partition has a spool to deliver.
func TestOutageOfManyPartitions(t *testing.T) {
	for _, roundTrip := range outageRoundTrips {
		t.Run(fmt.Sprint("2000 at ", roundTrip), func(t *testing.T) { measureManyPartitions(t, 2000, roundTrip) })
	}
	t.Run(fmt.Sprint("10000 at ", outageRoundTrip), func(t *testing.T) { measureManyPartitions(t, 10_000, outageRoundTrip) })
}

func measureManyPartitions(t *testing.T, partitions int, roundTrip time.Duration) {
	const rate, lasts, lastStretch = 5000, 15 * time.Second, 4 * time.Second
	link := startOutageLink(t, int32(partitions), roundTrip)
	sidecar := link.startSidecar(t)
	client := harness.NewClient(t, sidecar, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(1<<20))
	var sent []string
	var acknowledged atomic.Int64
	var outstanding sync.WaitGroup
	offerUpTo := func(n int) {
		for len(sent) < n {
			value := fmt.Sprintf("%0100d", len(sent))
			record := &kgo.Record{Topic: link.topic, Partition: int32(len(sent) % partitions), Value: []byte(value)}
			sent = append(sent, value)
			outstanding.Add(1)
			client.Produce(t.Context(), record, func(_ *kgo.Record, err error) {
				defer outstanding.Done()
				if err != nil {
					t.Error(err)
				}
				acknowledged.Add(1)
			})
		}
	}
	offerUpTo(partitions)
	outstanding.Wait()

	link.Down()
	start := time.Now()
	offerUntil := func(end time.Duration) int64 {
		for ; time.Since(start) < end; time.Sleep(5 * time.Millisecond) {
			offerUpTo(partitions + int(time.Since(start).Seconds()*rate))
		}
		return acknowledged.Load() - int64(partitions)
	}
	early := offerUntil(lasts - lastStretch)
	all := offerUntil(lasts)
	report(t, "acknowledged in 15 s", fmt.Sprintf("%d of %d", all, len(sent)-partitions), "all")
	report(t, "acknowledged a second, in the last 4 s", fmt.Sprintf("%.0f", float64(all-early)/lastStretch.Seconds()), fmt.Sprint(rate))
	outstanding.Wait()
	idle := sidecar.Usage()
	time.Sleep(time.Second)
	report(t, "the sidecar's CPU for a second of waiting", (sidecar.Usage().CPU - idle.CPU).Round(time.Millisecond).String(), "")

	link.takeDials()
	link.Up()
	start, files := time.Now(), 0
	for tick := 0; tick%10 != 0 || sidecar.Metrics().Sum("weir_outbox_records") > 0; tick++ {
		if time.Since(start) > harness.Patience {
			t.Fatal("the spools never end")
		}
		files = max(files, sidecar.Usage().OpenFiles)
		time.Sleep(20 * time.Millisecond)
	}
	report(t, "recovery: until every spool has ended", time.Since(start).Round(10*time.Millisecond).String(), "")
	report(t, "recovery: new connections to a broker; open files", fmt.Sprintf("%d; %d", link.takeDials(), files), "at most 16")
	report(t, "peak memory", mebibytes(sidecar.Usage().PeakResident), "128 MiB")
	link.checkOnce(t, sent)
}
