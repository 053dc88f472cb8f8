// Command at-most-once commits first and works afterwards. A crash loses the records that were committed and not yet
// handled, and never repeats one. That suits work which is worse twice than never, such as a push notification.
//
//	go run ./examples/at-most-once -bootstrap 127.0.0.1:9092 -topic alerts
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// batchSize is the most that one crash can lose.
const batchSize = 10

func main() {
	bootstrap := flag.String("bootstrap", "127.0.0.1:9092", "brokers to bootstrap from, separated by commas")
	topic := flag.String("topic", "alerts", "the topic to read")
	group := flag.String("group", "notifier", "the consumer group")
	instance := flag.String("instance", "notifier-0", "this process's own name in the group, which it gets back after a restart")
	work := flag.Duration("work", 0, "how long each record takes")
	flag.Parse()

	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(*bootstrap, ",")...),
		kgo.ConsumerGroup(*group),
		kgo.InstanceID(*instance),
		kgo.ConsumeTopics(*topic),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), // or a partition could move between the poll and the commit
	)
	if err != nil {
		log.Fatal(err)
	}
	defer client.CloseAllowingRebalance()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	for {
		fetches := client.PollRecords(ctx, batchSize)
		if ctx.Err() != nil {
			return
		}
		fetches.EachError(func(topic string, partition int32, err error) { log.Printf("%s/%d: %v", topic, partition, err) })
		records := fetches.Records()
		err := client.CommitRecords(context.WithoutCancel(ctx), records...)
		client.AllowRebalance()
		if err != nil {
			// Another member may get these records, so this one must not touch them.
			log.Printf("skipping %d records, whose commit failed: %v", len(records), err)
			continue
		}
		for _, record := range records {
			fmt.Printf("sent %q\n", record.Value)
			time.Sleep(*work)
		}
	}
}
