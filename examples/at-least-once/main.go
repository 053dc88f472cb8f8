// Command at-least-once works first and commits afterwards. A crash repeats the records that were handled and not yet
// committed, and never loses one. That suits work which does no harm twice, such as updating a search index.
//
//	go run ./examples/at-least-once -bootstrap 127.0.0.1:9092 -topic products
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

	"github.com/IBM/sarama"
)

func main() {
	bootstrap := flag.String("bootstrap", "127.0.0.1:9092", "brokers to bootstrap from, separated by commas")
	topic := flag.String("topic", "products", "the topic to read")
	groupID := flag.String("group", "indexer", "the consumer group")
	instance := flag.String("instance", "indexer-0", "this process's own name in the group, which it gets back after a restart")
	work := flag.Duration("work", 0, "how long each record takes")
	flag.Parse()

	config := sarama.NewConfig()
	config.ClientID = *groupID
	config.Version = sarama.V3_6_0_0
	config.Consumer.Group.InstanceId = *instance
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(strings.Split(*bootstrap, ","), *groupID, config)
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	for ctx.Err() == nil { // Consume returns at each rebalance
		if err := group.Consume(ctx, []string{*topic}, indexer{*work}); err != nil && ctx.Err() == nil {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}
}

type indexer struct{ work time.Duration }

func (indexer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (indexer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (i indexer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for {
		select {
		case <-session.Context().Done():
			return nil
		case message, open := <-claim.Messages():
			if !open {
				return nil
			}
			fmt.Printf("indexed %q\n", message.Value)
			time.Sleep(i.work)
			session.MarkMessage(message, "") // Sarama commits what is marked once a second, and when it stops
		}
	}
}
