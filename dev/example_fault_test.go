package dev_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dev"
)

// pay is the service under test. Its bug: it gives up after one retry, and never looks at the result.
func pay(ctx context.Context, addr, payment string) {
	client := must(kgo.NewClient(kgo.SeedBrokers(addr), kgo.AllowAutoTopicCreation(),
		kgo.RecordRetries(1), kgo.MetadataMinAge(50*time.Millisecond)))
	defer client.Close()
	client.ProduceSync(ctx, &kgo.Record{Topic: "payments", Value: []byte(payment)})
}

// A test finds that its service loses a payment while the topic is short of replicas.
func ExampleStack_Inject() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "weir"))
	defer os.RemoveAll(dir)
	stack := must(dev.Start(ctx, dev.Options{Dir: dir, Brokers: 1, NoSidecar: true}))
	defer stack.Close()

	if err := stack.Inject(dev.Fault{Topic: "payments", Error: "NOT_ENOUGH_REPLICAS"}); err != nil {
		log.Fatal(err)
	}
	pay(ctx, stack.Addr(), "5 EUR")
	if err := stack.ClearFaults(ctx); err != nil {
		log.Fatal(err)
	}
	pay(ctx, stack.Addr(), "10 EUR")

	consumer := must(kgo.NewClient(kgo.SeedBrokers(stack.Addr()), kgo.ConsumeTopics("payments")))
	defer consumer.Close()
	if first := consumer.PollFetches(ctx).Records()[0]; string(first.Value) != "5 EUR" {
		fmt.Printf("5 EUR was lost: the topic begins with %s\n", first.Value)
	}
	// Output: 5 EUR was lost: the topic begins with 10 EUR
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
