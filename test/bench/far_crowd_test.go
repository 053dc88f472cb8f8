//go:build bench

package bench

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/test/harness"
)

const (
	crowdProducers  = 2000
	crowdPartitions = 6
	crowdInterval   = 500 * time.Millisecond // between one producer's records
	crowdRecords    = 2                      // of each producer, in one round
)

// TestFarCrowd measures many idempotent producers on few partitions. Each has a connection of its own, and waits for each record.
func TestFarCrowd(t *testing.T) {
	atEachDistance(t, func(t *testing.T, far farCluster) {
		direct := newCrowd(t, far, far.relay)
		through := newCrowd(t, far, harness.StartSidecar(t, far.relay, harness.SidecarOptions{}))
		for range farRounds {
			direct.measure(t)
			through.measure(t)
		}
		far.readBack(t, direct.topic, farRounds*crowdRecords*crowdProducers)
		far.readBack(t, through.topic, farRounds*crowdRecords*crowdProducers)
		reportRatio(t, "rate", "records/s", "1.0", direct.rates, through.rates)
		reportRatio(t, "median", "ms", "1.25", direct.medians, through.medians)
		reportRatio(t, "99th percentile", "ms", "", direct.tails, through.tails)
	})
}

type crowd struct {
	topic     string
	producers []*crowdProducer

	rates, medians, tails []float64 // of each round
}

type crowdProducer struct {
	conn     *harness.Conn
	id       int64
	sequence int32
}

func newCrowd(t *testing.T, far farCluster, to harness.Endpoint) *crowd {
	c := &crowd{topic: harness.CreateTopic(t, far.Cluster, crowdPartitions)}
	far.relay.Delay(0) // the producers get their IDs one after another
	defer far.relay.Delay(far.roundTrip)
	request := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &c.topic}}}
	leader := harness.Call[*kmsg.MetadataResponse](harness.Dial(t, to.Bootstrap()[0]), request).Brokers[0]
	for range crowdProducers {
		p := &crowdProducer{conn: harness.Dial(t, net.JoinHostPort(leader.Host, strconv.Itoa(int(leader.Port))))}
		p.id, _ = p.conn.InitProducerID()
		c.producers = append(c.producers, p)
	}
	return c
}

// measure spreads the producers evenly over the interval. A record's time counts from when it was due.
func (c *crowd) measure(t *testing.T) {
	start, value := time.Now(), string(farValue())
	millis := make([][]float64, len(c.producers))
	var group errgroup.Group
	for i, p := range c.producers {
		group.Go(func() error {
			due := start.Add(crowdInterval * time.Duration(i) / crowdProducers)
			for range crowdRecords {
				time.Sleep(time.Until(due))
				if err := p.send(c.topic, int32(i%crowdPartitions), value); err != nil {
					return err
				}
				millis[i] = append(millis[i], time.Since(due).Seconds()*1000)
				due = due.Add(crowdInterval)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	took, all := time.Since(start), slices.Concat(millis...)
	c.rates = append(c.rates, float64(len(all))/took.Seconds())
	c.medians = append(c.medians, quantile(all, 0.5))
	c.tails = append(c.tails, quantile(all, 0.99))
}

func (p *crowdProducer) send(topic string, partition int32, value string) error {
	response, err := p.conn.Try(harness.ProduceRequest(topic, partition, -1, harness.IdempotentBatch(p.id, 0, p.sequence, value)))
	if err != nil {
		return err
	}
	p.sequence++
	result := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	if result.ErrorCode == 0 && result.BaseOffset < 0 {
		return fmt.Errorf("producer %d's record was stored, though the cluster is healthy", p.id)
	}
	return kerr.ErrorForCode(result.ErrorCode)
}
