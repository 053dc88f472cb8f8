// Command exactly-once reads orders and writes an invoice for each. The invoices and the offsets that it has read
// are committed in one transaction, so after any crash a read_committed consumer finds each invoice once.
//
//	go run ./examples/exactly-once -bootstrap 127.0.0.1:9092 -from orders -to invoices
//
// It exits on an error that it cannot retry, for its supervisor to start it again.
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

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func main() {
	bootstrap := flag.String("bootstrap", "127.0.0.1:9092", "brokers to bootstrap from, separated by commas")
	from := flag.String("from", "orders", "the topic to read")
	to := flag.String("to", "invoices", "the topic to write")
	group := flag.String("group", "billing", "the consumer group")
	instance := flag.String("instance", "billing-0", "this process's own name, which it gets back after a restart")
	compression := flag.String("compression", "none", "none, gzip, snappy, lz4 or zstd")
	batch := flag.Int("batch", 500, "the most records in one transaction")
	work := flag.Duration("work", 0, "how long a transaction stays open after its writes")
	flag.Parse()
	codec, known := codecs[*compression]
	if !known {
		log.Fatalf("there is no compression named %q", *compression)
	}

	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(*bootstrap, ",")...),
		kgo.ClientID(*group),
		kgo.ConsumerGroup(*group),
		kgo.InstanceID(*instance),
		kgo.TransactionalID(*instance),
		kgo.ConsumeTopics(*from),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DefaultProduceTopic(*to),
		kgo.ProducerBatchCompression(codec),
		kgo.MetadataMinAge(250*time.Millisecond), // find a new leader soon
	)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Taking the transactional ID fences this process's last run, and aborts what that left open.
	_, _, err = session.Client().ProducerID(ctx)
	for err == nil && ctx.Err() == nil {
		err = transact(ctx, session, *batch, *work)
	}
	if ctx.Err() == nil {
		log.Fatal(err)
	}
	stop()
	session.Close()
}

func transact(ctx context.Context, session *kgo.GroupTransactSession, batch int, work time.Duration) error {
	fetches := session.PollRecords(ctx, batch)
	if ctx.Err() != nil || fetches.NumRecords() == 0 {
		return fetches.Err()
	}
	if err := session.Begin(); err != nil {
		return err
	}
	var invoices []*kgo.Record
	fetches.EachRecord(func(order *kgo.Record) { invoices = append(invoices, invoice(order)) })
	failure := session.ProduceSync(ctx, invoices...).FirstErr()
	if failure != nil {
		log.Print(failure)
	} else {
		fmt.Printf("wrote %d\n", len(invoices))
		time.Sleep(work)
	}

	// End aborts by itself if the group has rebalanced, and after an abort the orders are read again.
	committed, err := session.End(context.WithoutCancel(ctx), kgo.TransactionEndTry(failure == nil))
	if committed {
		fmt.Printf("committed %d\n", len(invoices))
	}
	return err
}

// invoice keeps the order's key and headers. A null value cancels an order, and stays null.
func invoice(order *kgo.Record) *kgo.Record {
	r := &kgo.Record{Key: order.Key, Headers: order.Headers}
	if order.Value != nil {
		r.Value = append([]byte("invoice for "), order.Value...)
	}
	return r
}
