// Command checkout is an ordinary Kafka service, with Sarama's defaults: acks=1
// and no idempotence. It sends each line of its input as a payment and prints
// the outcome. It knows nothing of Weir; `make demo` only gives it the
// sidecar's address to bootstrap from.
//
//	seq 5 | go run ./examples/checkout -bootstrap 127.0.0.1:9092
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/IBM/sarama"
)

func main() {
	bootstrap := flag.String("bootstrap", "127.0.0.1:9092", "brokers to bootstrap from, separated by commas")
	topic := flag.String("topic", "payments.cards", "the topic to write to")
	flag.Parse()
	if err := run(strings.Split(*bootstrap, ","), *topic); err != nil {
		log.Fatal(err)
	}
}

func run(bootstrap []string, topic string) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // a SyncProducer requires it
	producer, err := sarama.NewSyncProducer(bootstrap, config)
	if err != nil {
		return err
	}
	defer producer.Close()

	payments := bufio.NewScanner(os.Stdin)
	for payments.Scan() {
		_, offset, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(payments.Text())})
		if err != nil {
			fmt.Printf("failed: %v\n", err)
		} else {
			fmt.Printf("sent at offset %d\n", offset)
		}
	}
	return payments.Err()
}
