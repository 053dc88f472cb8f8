// Command report-failures tries each record a few times. One that still fails it reports to its sidecar, which keeps
// it as a dead letter, and then it moves on. It commits past a record only once that is handled or reported.
//
//	printf '250\noops\n' | weir produce amounts
//	go run ./examples/report-failures -bootstrap 127.0.0.1:9092 -admin 127.0.0.1:9644 -topic amounts
//	weir dlq list --reason poison
//
// If the admin API asks for a token, put one with the role reporter in WEIR_ADMIN_TOKEN.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const attempts = 3

func main() {
	bootstrap := flag.String("bootstrap", "127.0.0.1:9092", "brokers to bootstrap from, separated by commas")
	admin := flag.String("admin", "127.0.0.1:9644", "the sidecar's admin address")
	topic := flag.String("topic", "amounts", "the topic to read")
	group := flag.String("group", "totals", "the consumer group")
	flag.Parse()
	if err := run(strings.Split(*bootstrap, ","), *admin, *topic, *group); err != nil {
		log.Fatal(err)
	}
}

func run(bootstrap []string, admin, topic, group string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap...), kgo.ClientID(group), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.AutoCommitMarks())
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		fetches.EachError(func(topic string, partition int32, err error) { log.Printf("%s/%d: %v", topic, partition, err) })
		for record := range fetches.RecordsAll() {
			if failure := retry(func() error { return handle(record) }); failure != nil {
				// Reporting twice is harmless. If it cannot be done, stop: the record then comes again.
				if err := retry(func() error { return report(ctx, admin, group, record, failure) }); err != nil {
					return fmt.Errorf("cannot report offset %d of partition %d: %w", record.Offset, record.Partition, err)
				}
				fmt.Printf("reported %q\n", record.Value)
			}
			client.MarkCommitRecords(record)
		}
	}
}

func handle(record *kgo.Record) error {
	cents, err := strconv.Atoi(string(record.Value))
	if err == nil {
		fmt.Println("added", cents)
	}
	return err
}

func retry(try func() error) error {
	err := try()
	for n := 1; n < attempts && err != nil; n++ {
		time.Sleep(100 * time.Millisecond << n)
		err = try()
	}
	return err
}

func report(ctx context.Context, admin, group string, record *kgo.Record, failure error) error {
	body, err := json.Marshal(struct {
		Group     string `json:"group"`
		ClientID  string `json:"client_id"`
		Topic     string `json:"topic"`
		Partition int32  `json:"partition"`
		Offset    int64  `json:"offset"`
		Error     string `json:"error"`
		Attempts  int    `json:"attempts"`
	}{group, group, record.Topic, record.Partition, record.Offset, fmt.Sprintf("%.1000s", failure), attempts})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+admin+"/api/v1/dlq/failures", bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if token := os.Getenv("WEIR_ADMIN_TOKEN"); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(resp.Body, 1000))
		return fmt.Errorf("%s: %s", resp.Status, bytes.TrimSpace(why))
	}
	return nil
}
