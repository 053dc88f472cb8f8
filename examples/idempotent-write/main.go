// Command idempotent-write applies each payment to a database exactly once. It reads at least once, and stores each
// payment's ID in the same database transaction as its effect, so a payment that comes again changes nothing. In SQL
// that is an INSERT ... ON CONFLICT DO NOTHING, and an UPDATE only if a row went in.
//
// The ID comes from the payment and not from its offset, so this also absorbs a producer's duplicates.
//
//	echo '{"id": "p1", "account": "a7", "cents": 250}' | weir produce payments
//	go run ./examples/idempotent-write -bootstrap 127.0.0.1:9092 -topic payments -db ledger.db
package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.etcd.io/bbolt"
)

type payment struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

func main() {
	bootstrap := flag.String("bootstrap", "127.0.0.1:9092", "brokers to bootstrap from, separated by commas")
	topic := flag.String("topic", "payments", "the topic to read")
	group := flag.String("group", "ledger", "the consumer group")
	instance := flag.String("instance", "ledger-0", "this process's own name in the group, which it gets back after a restart")
	path := flag.String("db", "ledger.db", "the database file; several instances would share a database server instead")
	work := flag.Duration("work", 0, "how long each record takes")
	flag.Parse()

	if err := run(*path, *work,
		kgo.SeedBrokers(strings.Split(*bootstrap, ",")...),
		kgo.ConsumerGroup(*group),
		kgo.InstanceID(*instance),
		kgo.ConsumeTopics(*topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
	); err != nil {
		log.Fatal(err)
	}
}

func run(path string, work time.Duration, options ...kgo.Opt) error {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 5 * time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	for {
		fetches := client.PollRecords(ctx, 100)
		if ctx.Err() != nil {
			return nil
		}
		fetches.EachError(func(topic string, partition int32, err error) { log.Printf("%s/%d: %v", topic, partition, err) })
		for record := range fetches.RecordsAll() {
			var p payment
			if err := json.Unmarshal(record.Value, &p); err != nil || p.ID == "" || p.Account == "" {
				return fmt.Errorf("offset %d of partition %d is not a payment: %q", record.Offset, record.Partition, record.Value)
			}
			outcome, err := apply(db, p)
			if err != nil {
				return err
			}
			fmt.Println(outcome)
			time.Sleep(work)
		}
		if err := client.CommitUncommittedOffsets(ctx); err != nil {
			log.Printf("these payments may come again, since the commit failed: %v", err)
		}
		client.AllowRebalance()
	}
}

// apply adds a payment to its account unless that was done before, and says which.
func apply(db *bbolt.DB, p payment) (outcome string, err error) {
	err = db.Update(func(tx *bbolt.Tx) error {
		applied, err := tx.CreateBucketIfNotExists([]byte("applied"))
		if err != nil {
			return err
		}
		if applied.Get([]byte(p.ID)) != nil {
			outcome = fmt.Sprintf("skipped %q", p.ID)
			return nil
		}
		if err := applied.Put([]byte(p.ID), []byte(p.Account)); err != nil {
			return err
		}
		balances, err := tx.CreateBucketIfNotExists([]byte("balances"))
		if err != nil {
			return err
		}
		balance, _ := binary.Varint(balances.Get([]byte(p.Account)))
		balance += p.Cents
		outcome = fmt.Sprintf("applied %q: %q has %d", p.ID, p.Account, balance)
		return balances.Put([]byte(p.Account), binary.AppendVarint(nil, balance))
	})
	return outcome, err
}
