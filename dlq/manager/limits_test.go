package manager

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/mask"
)

func TestRepeatedHeadersDoNotGrowAMask(t *testing.T) {
	rule := policy.DefaultRule("pay")
	rule.Mask = mask.Everything()
	var record wire.Record
	for i := range 100 {
		record.Headers = append(record.Headers, wire.Header{Key: []byte(copiedTopicHeader), Value: []byte(strings.Repeat("t", 1+i/2))})
	}
	if got := readerOf(WithMasks(t.Context(), policy.Everything(rule))).maskOfOriginal(&record); len(got) != len(rule.Mask) {
		t.Errorf("the mask has %d fields, not %d", len(got), len(rule.Mask))
	}
}

func TestEveryLongFieldOfALineCountsTowardsAnImportsLimit(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	for _, field := range []string{"key", "error", "undecodable", "client", "group"} {
		line, err := parseImportLine(1, []byte(`{"topic":"t","partition":0,"value":"","`+field+`":"`+long+`"}`))
		var im importer
		im.setAside(line)
		if err != nil || im.waitingBytes < int64(len(long)) {
			t.Errorf("a long %s counts as %d bytes: %v", field, im.waitingBytes, err)
		}
	}
}

func TestLongListsAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	list := "[" + strings.Repeat("{},", wire.MaxRecordHeaders) + "{}]"
	for text, want := range map[string]error{
		`{"headers":` + list + "}":               errTooManyHeaders,
		`{"earlier":` + list + "}":               errEarlier,
		`{"earlier":[{"headers":` + list + "}]}": errEarlier,
	} {
		line, err := parseImportLine(1, []byte(text))
		if !errors.Is(err, want) || line.Headers != nil || line.Earlier != nil {
			t.Errorf("%.30s: got %v", text, err)
		}
	}
}

func TestAResponseIsExpandedOnlyInPart(t *testing.T) {
	const recordBytes = 1 << 20
	batch := wire.NewBatch(wire.CodecZstd, []wire.Record{{Value: make([]byte, recordBytes)}})
	var fetched kmsg.FetchResponseTopicPartition
	for offset := range int64(1000) {
		batch.SetBaseOffset(offset)
		fetched.RecordBatches = append(fetched.RecordBatches, batch...)
	}
	var reader logReader
	var visited int64
	err := reader.take(&fetched, func(wire.Batch, int64, *wire.Record) { visited++ })
	if err != nil || visited != maxTakenBytes/recordBytes || reader.next != visited {
		t.Errorf("%d records were visited, and the next is %d: %v", visited, reader.next, err)
	}
}
