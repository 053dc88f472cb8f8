package kafkacmd

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

var produceCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

type produceFlags struct {
	clusterFlags
	key, keySeparator, null string
	headers                 []string
	partition               int32
	acks, compression       string
	maxBytes                int32
}

func produceCommand() *cobra.Command {
	var f produceFlags
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write each line of standard input to a topic as one record",
		Long: "Write each line of standard input to a topic as one record, with an idempotent producer.\n" +
			"It drops CRLF endings and a byte order mark. It stops at the first record that fails, and says which line that was.",
		Example: `  echo hello | weir produce greetings
  weir produce payments --key-separator : --header source=import < payments.txt
  echo 'card-7:NULL' | weir produce cards --key-separator : --null NULL`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "key of every record")
	flags.StringVar(&f.keySeparator, "key-separator", "", "text that ends the key at the start of each line")
	flags.StringVar(&f.null, "null", "", "text that stands for a null key or value")
	flags.StringArrayVar(&f.headers, "header", nil, "NAME=VALUE to add to every record; may be repeated")
	flags.Int32Var(&f.partition, "partition", -1, "partition to write to; -1 chooses by key")
	flags.StringVar(&f.acks, "acks", "all", "0, 1 or all; only all is idempotent")
	flags.StringVar(&f.compression, "compression", "none", "none, gzip, snappy, lz4 or zstd")
	flags.Int32Var(&f.maxBytes, "max-bytes", 1<<20, "largest batch, and so the longest line")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator")
	return cmd
}

func (f *produceFlags) options() ([]kgo.Opt, error) {
	codec, ok := produceCodecs[strings.ToLower(f.compression)]
	if !ok {
		return nil, ui.Usagef("--compression is %q: use none, gzip, snappy, lz4 or zstd", f.compression)
	}
	options := []kgo.Opt{
		kgo.ProducerBatchCompression(codec),
		kgo.ProducerBatchMaxBytes(f.maxBytes),
		kgo.MaxBufferedBytes(max(32<<20, 2*int(f.maxBytes))),
		kgo.AllowAutoTopicCreation(),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RecordDeliveryTimeout(max(f.timeout, time.Second)),
	}
	switch strings.ToLower(f.acks) {
	case "all", "-1":
		options = append(options, kgo.AllowIdempotentProduceCancellation())
	case "1":
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	case "0":
		options = append(options, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
	default:
		return nil, ui.Usagef("--acks is %q: use 0, 1 or all", f.acks)
	}
	if f.partition < -1 {
		return nil, ui.Usagef("--partition is %d: partitions count from 0", f.partition)
	}
	if f.partition >= 0 {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return options, nil
}

// template returns a record with all that the flags give to every record.
func (f *produceFlags) template(cmd *cobra.Command, topic string) (kgo.Record, error) {
	record := kgo.Record{Topic: topic, Partition: f.partition}
	if cmd.Flags().Changed("key") {
		record.Key = []byte(f.key)
	}
	for _, header := range f.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok {
			return record, ui.Usagef("--header is %q: write it as NAME=VALUE", header)
		}
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return record, nil
}

func (f *produceFlags) run(cmd *cobra.Command, topic string) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	template, err := f.template(cmd, topic)
	if err != nil {
		return err
	}
	client, err := f.client(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	reading, stop := context.WithCancel(cmd.Context())
	defer stop()
	var outcome produceOutcome
	var sending sync.Mutex // held by the reader while it hands over a record, which it does only until reading ends
	ended := make(chan error, 1)
	go func() { // a read from a terminal cannot be interrupted, so it may outlive the command
		ended <- f.eachRecord(cmd.InOrStdin(), template, func(line int, record *kgo.Record) bool {
			sending.Lock()
			defer sending.Unlock()
			if reading.Err() != nil {
				return false
			}
			client.Produce(context.WithoutCancel(reading), record, func(record *kgo.Record, err error) {
				outcome.count(line, record, err)
				if err != nil {
					stop()
				}
			})
			return true
		})
	}()
	select {
	case err = <-ended:
	case <-reading.Done():
	}
	sending.Lock()
	defer sending.Unlock()
	err = errors.Join(err, client.Flush(context.WithoutCancel(reading)))
	return errors.Join(outcome.report(cmd.ErrOrStderr(), topic, f), err)
}

// eachRecord makes a record of each line, whose end may be LF or CRLF, until send returns false.
func (f *produceFlags) eachRecord(in io.Reader, template kgo.Record, send func(line int, record *kgo.Record) bool) error {
	field := func(text []byte) []byte {
		if f.null != "" && string(text) == f.null {
			return nil
		}
		return append([]byte{}, text...)
	}
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, int(f.maxBytes))
	line := 1
	for ; lines.Scan(); line++ {
		record, text := template, lines.Bytes()
		if line == 1 {
			text = bytes.TrimPrefix(text, []byte("\ufeff"))
		}
		if f.keySeparator != "" {
			key, value, ok := bytes.Cut(text, []byte(f.keySeparator))
			if !ok {
				return fmt.Errorf("line %d has no %q to end its key; it and the later lines were not sent", line, f.keySeparator)
			}
			record.Key, text = field(key), value
		}
		record.Value = field(text)
		if !send(line, &record) {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d bytes, so it and the later lines were not sent: raise --max-bytes", line, f.maxBytes)
	}
	return lines.Err()
}

// produceOutcome counts the responses to records.
type produceOutcome struct {
	mu                         sync.Mutex
	written, inCustody, failed int
	firstFailed                int
	cause                      error
}

func (o *produceOutcome) count(line int, record *kgo.Record, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil:
		o.failed++
		if o.cause == nil || line < o.firstFailed {
			o.firstFailed, o.cause = line, err
		}
	case record.Offset < -1:
		o.inCustody++
	default:
		o.written++
	}
}

func (o *produceOutcome) report(w io.Writer, topic string, f *produceFlags) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	fmt.Fprintf(w, "Records written to %s: %d\n", ui.Printable(topic), o.written)
	if o.inCustody > 0 {
		fmt.Fprintf(w, "Records that the sidecar accepted without an offset: %d\n", o.inCustody)
		fmt.Fprintln(w, "'weir dlq list' shows those that it still holds. The console's overview counts those that their rule dropped.")
	}
	if o.cause == nil {
		return nil
	}
	hint := ""
	switch {
	case errors.Is(o.cause, kerr.SaslAuthenticationFailed):
		hint = " (check the user, the password and the mechanism)"
	case errors.Is(o.cause, kgo.ErrRecordTimeout):
		hint = fmt.Sprintf(" (it may have been written; is a sidecar or broker running at %s?)", strings.Join(f.bootstrap, ", "))
	case errors.Is(o.cause, kerr.PolicyViolation):
		hint = " (the sidecar's log names the rule)"
	}
	return fmt.Errorf("records that failed: %d, the first at line %d: %w%s", o.failed, o.firstFailed, o.cause, hint)
}
