package harness

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Flood is a crowd of connections that each send one request a number of times, as fast as
// the server takes it, and read no answer until [Flood.Finish].
type Flood struct {
	t        testing.TB
	request  kmsg.Request
	each     int
	conns    []*Conn
	sending  sync.WaitGroup
	answered atomic.Bool
}

// StartFlood begins to send. It ends with the test at the latest.
func StartFlood(t testing.TB, addr string, connections, each int, request kmsg.Request) *Flood {
	t.Helper()
	f := &Flood{t: t, request: request, each: each}
	t.Cleanup(f.sending.Wait) // runs after the connections have closed
	for range connections {
		conn := Dial(t, addr)
		// A server at its limit of connections would otherwise take this one for a silent one.
		Call[*kmsg.ApiVersionsResponse](conn, &kmsg.ApiVersionsRequest{})
		// The kernel would otherwise hold megabytes for each.
		must(t, conn.Conn.(*net.TCPConn).SetWriteBuffer(64<<10))
		f.conns = append(f.conns, conn)
	}
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID(f.conns[0].ClientID)).AppendRequest(nil, request, 0)
	for _, conn := range f.conns {
		f.sending.Go(func() {
			for range each {
				conn.SetWriteDeadline(time.Now().Add(Patience))
				if _, err := conn.Write(frame); err != nil {
					return // Finish misses the answers
				}
			}
		})
	}
	return f
}

// Finish reads every answer. check is called on many goroutines at once.
func (f *Flood) Finish(check func(kmsg.Response) error) {
	f.t.Helper()
	faults := make(chan error, len(f.conns))
	for _, conn := range f.conns {
		go func() { faults <- f.readAnswers(conn, check) }()
	}
	// A server may serve one connection after another, so each has patience for as long as any is answered.
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for left := len(f.conns); left > 0; {
		select {
		case fault := <-faults:
			must(f.t, fault)
			left--
		case <-tick.C:
			if f.answered.Swap(false) {
				for _, conn := range f.conns {
					conn.SetDeadline(time.Now().Add(Patience))
				}
			}
		}
	}
}

func (f *Flood) readAnswers(conn *Conn, check func(kmsg.Response) error) error {
	defer conn.Close()
	for n := range f.each {
		response, err := conn.Receive(f.request, 0)
		if err == nil {
			f.answered.Store(true)
			err = check(response)
		}
		if err != nil {
			return fmt.Errorf("answer %d of %d: %w", n+1, f.each, err)
		}
	}
	return nil
}

// Delivered demands that every batch of a Produce request has reached the log.
func Delivered(response kmsg.Response) error {
	for _, topic := range response.(*kmsg.ProduceResponse).Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 || p.BaseOffset < 0 {
				return fmt.Errorf("partition %d was answered with error %d and offset %d", p.Partition, p.ErrorCode, p.BaseOffset)
			}
		}
	}
	return nil
}

// Settled waits until a count has passed from and then stands still, and returns it.
func Settled(t testing.TB, what string, from float64, count func() float64) float64 {
	t.Helper()
	const stillFor = 300 * time.Millisecond
	last, since := from, time.Now()
	Eventually(t, what+" to stand still", func() bool {
		if now := count(); now != last {
			last, since = now, time.Now()
		}
		return last > from && time.Since(since) > stillFor
	})
	return last
}

// FetchRequest returns a Fetch v12 request for up to maxBytes from the start of a topic's first partitions.
func FetchRequest(topic string, partitions, maxBytes int32) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxBytes = 12, maxBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for index := range partitions {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.PartitionMaxBytes = index, maxBytes
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	return request
}
