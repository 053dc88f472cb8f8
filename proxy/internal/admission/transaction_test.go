package admission

import (
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/policy"
)

func (f *fixture) checkInTransaction(producerID int64, epoch, acks int16, records ...wire.Record) Verdict {
	header := wire.BatchHeader{Attributes: wire.AttrTransactional, ProducerID: producerID, ProducerEpoch: epoch}
	return f.Check(policy.Client{ID: "app"}, "t", acks, wire.BuildBatch(header, records), time.Now())
}

var keyless = wire.Record{Value: []byte("v")}

func TestTransactionalBatchIsNeverForALane(t *testing.T) {
	f := gateWith(t, "dedupe: {key: true}, records: {require_key: true}, on_invalid: drop")
	if v := f.checkInTransaction(1, 0, 1, valid, valid); !reflect.DeepEqual(v, Verdict{Acks: -1}) {
		t.Errorf("a sound batch with acks=1 got %+v", v)
	}
	if v := f.checkInTransaction(1, 0, -1, valid, keyless); v.Refusal == nil || v.Rule != nil || v.Invalid != nil {
		t.Errorf("a batch with an invalid record got %+v", v)
	}
	if passed, _ := f.metric("transactional_records_total"); passed != 2 {
		t.Errorf("counted %v", passed)
	}
	if v := gateWith(t, "on_weak_acks: reject").checkInTransaction(1, 0, 1, valid); v.Refusal == nil {
		t.Errorf("weak acks got %+v", v)
	}
}

func TestRefusalBarsOnlyItsOwnTransaction(t *testing.T) {
	f := gateWith(t, "records: {require_key: true}")
	mayCommit := func(producerID int64, epoch int16) bool { return f.MayCommit(policy.Client{}, producerID, epoch) }
	f.checkInTransaction(1, 5, -1, keyless)
	f.checkInTransaction(1, 4, -1, keyless)
	f.Aborted(policy.Client{}, 1, 4)
	if mayCommit(1, 5) || !mayCommit(1, 6) || !mayCommit(2, 5) {
		t.Error("a refusal at epoch 5 of producer 1 must bar that, and nothing else")
	}
	if !f.MayCommit(policy.Client{Principal: "ann"}, 1, 5) {
		t.Error("a stranger who names ann's producer ID has barred her commit")
	}
	f.Aborted(policy.Client{}, 1, 5)
	if !mayCommit(1, 5) {
		t.Error("the transaction after the abort may not commit")
	}

	for id := range int64(maxRefusedTransactions + 1) {
		f.now = f.now.Add(time.Millisecond)
		f.checkInTransaction(id, 0, -1, keyless)
	}
	if !mayCommit(0, 0) || mayCommit(1, 0) || mayCommit(maxRefusedTransactions, 0) {
		t.Error("a full table must forget its oldest producer only")
	}
}

func TestRetriableRefusalDoesNotBarTheCommit(t *testing.T) {
	f := gateWith(t, "require: {min_insync_replicas: 2}")
	f.settings, f.unread = upstream.Settings{ReplicationFactor: 3}, upstream.ErrSettingsUnknown
	if v := f.checkInTransaction(1, 0, -1, valid); v.Refusal == nil || v.Refusal.Code != kerr.NotEnoughReplicas.Code {
		t.Fatalf("before the settings are known, the batch got %+v", v)
	}
	f.settings, f.unread = upstream.Settings{ReplicationFactor: 3, MinInsyncReplicas: 2}, nil
	if v := f.checkInTransaction(1, 0, -1, valid); v.Refusal != nil {
		t.Fatalf("its resend got %+v", v.Refusal)
	}
	if !f.MayCommit(policy.Client{}, 1, 0) {
		t.Error("a transaction that has all its batches may not commit")
	}
}
