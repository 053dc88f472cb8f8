package api

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/kafka/wire"
)

func TestStorageErrorIsOneThatTheFetchVersionKnows(t *testing.T) {
	result := &replica.FetchResult{Partitions: []replica.PartitionResult{{Err: kerr.KafkaStorageError}}}
	for version, want := range map[int16]*kerr.Error{
		4: kerr.NotLeaderForPartition, 5: kerr.NotLeaderForPartition, 6: kerr.KafkaStorageError, 18: kerr.KafkaStorageError,
	} {
		e := fetchEncoder{server: &Server{metrics: newMetrics(nil)}, version: version, flexible: wire.Flexible(kmsg.Fetch.Int16(), version)}
		if err := e.response(result, 0, 0); err != nil {
			t.Fatal(err)
		}
		resp := kmsg.FetchResponse{Version: version}
		if err := resp.ReadFrom(e.out); err != nil {
			t.Fatal(err)
		}
		if got := resp.Topics[0].Partitions[0].ErrorCode; got != want.Code {
			t.Errorf("version %d got %v, not %v", version, kerr.ErrorForCode(got), want)
		}
	}
}
