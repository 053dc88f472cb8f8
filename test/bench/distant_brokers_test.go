//go:build bench

package bench

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// TestDistantBrokers puts a delay between the brokers, as between zones or regions, and none between them and the client.
func TestDistantBrokers(t *testing.T) {
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 20 * time.Millisecond} {
		cluster := harness.NewBrokers(t, 3, harness.BrokerOptions{})
		delayPeers(t, cluster, roundTrip)
		cluster.Start()
		name := fmt.Sprint(roundTrip, " between brokers: ")

		topic := harness.CreateTopic(t, cluster, 1)
		writer := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
		var took []float64
		for range 50 {
			began := time.Now()
			writeToEach(t, writer, topic, 1)
			took = append(took, time.Since(began).Seconds()*1e3)
		}
		writer.Close()
		report(t, name+"one write with acks=all", spread(took[1:], "ms"), "about one round trip")

		for _, limit := range batchLimits {
			var rates []float64
			for range kafkaRounds {
				l := newLoad(t, cluster, limit.bytes)
				produce, _ := l.flood()
				rates = append(rates, produce.recordsPerSecond()*loadRecordBytes/1e6)
				l.close()
			}
			report(t, name+produceRate(limit).name, spread(rates, "MB/s"), "")
		}
		cluster.Kill()
	}
}

// delayPeers routes the connections between the brokers of a cluster that has not started yet.
func delayPeers(t *testing.T, cluster *harness.Cluster, roundTrip time.Duration) {
	var peers []string
	for _, b := range cluster.Brokers {
		listener, err := net.Listen("tcp", harness.FreeAddr(t))
		storageMust(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go relayDelayed(listener, b.PeerAddr, roundTrip/2)
		peers = append(peers, fmt.Sprintf("%d=%s", b.ID, listener.Addr()))
	}
	for _, b := range cluster.Brokers {
		b.Args[slices.Index(b.Args, "--peers")+1] = strings.Join(peers, ",")
	}
}

func relayDelayed(listener net.Listener, target string, delay time.Duration) {
	for {
		in, err := listener.Accept()
		if err != nil {
			return
		}
		out, err := net.Dial("tcp", target)
		if err != nil {
			_ = in.Close()
			continue
		}
		go carryDelayed(in, out, delay)
		go carryDelayed(out, in, delay)
	}
}

// packet is bytes on their way.
type packet struct {
	bytes [256 << 10]byte
	size  int
	due   time.Time
}

var packets = sync.Pool{New: func() any { return new(packet) }}

// carryDelayed holds up to 64 MiB in flight, so that it adds delay and does not limit the rate.
func carryDelayed(from, to net.Conn, delay time.Duration) {
	line := make(chan *packet, 256)
	go func() {
		defer to.Close()
		for p := range line {
			time.Sleep(time.Until(p.due))
			if _, err := to.Write(p.bytes[:p.size]); err != nil {
				_ = from.Close()
			}
			packets.Put(p)
		}
	}()
	defer close(line)
	for {
		p := packets.Get().(*packet)
		size, err := from.Read(p.bytes[:])
		if err != nil {
			return
		}
		p.size, p.due = size, time.Now().Add(delay)
		line <- p
	}
}
