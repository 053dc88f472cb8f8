package txn

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/interbroker"
	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
)

// verifyTimeout bounds a question to a coordinator, which may itself wait for requestWait.
const verifyTimeout = 5 * time.Second

// Protocol is what a client's request version says about its part in KIP-890.
type Protocol int8

const (
	// AddsItself is a client that adds partitions to its transaction before it writes.
	AddsItself Protocol = iota
	// KnowsAbortable is one that also understands TRANSACTION_ABORTABLE.
	KnowsAbortable
	// AddsByWriting is one that leaves the adding to the leader, and has an epoch for each transaction.
	AddsByWriting
)

// Verifier checks a transaction's first write to a partition with its coordinator.
// Without that, a write that came late or was never announced would open a
// transaction that no marker ends, and stop read_committed consumers for good.
type Verifier struct {
	Coordinator *Coordinator
	Replicas    *replica.Manager
	Peers       *interbroker.Client
}

// Write is a transactional batch on its way to a partition that this broker leads.
// Verify sets Guard, for the append, or Err.
type Write struct {
	Partition replica.TopicPartition
	Sequence  int32
	Guard     log.Guard
	Err       error
}

// Verify checks a producer's writes, with one question to the coordinator for all of them.
//
// The coordinator holds its response until the producer's last transaction has its
// markers, and those void the guards taken before. Such writes get a second round.
func (v *Verifier) Verify(ctx context.Context, id string, who Producer, protocol Protocol, writes []*Write) {
	for range 2 {
		question := Addition{ID: id, Producer: who, VerifyOnly: protocol != AddsByWriting}
		var asking []*Write
		for _, w := range writes {
			confirmed := w.Guard
			w.Guard, w.Err = v.Replicas.BeginVerification(w.Partition, who.ID, who.Epoch, w.Sequence, protocol == AddsByWriting)
			if w.Guard != 0 && w.Guard != confirmed {
				asking, question.Partitions = append(asking, w), append(question.Partitions, w.Partition)
			}
		}
		if len(asking) == 0 {
			return
		}
		slices.SortFunc(question.Partitions, comparePartitions)
		errs := v.askCoordinator(ctx, question)
		writes = slices.DeleteFunc(asking, func(w *Write) bool {
			if failure := errs[w.Partition]; failure != nil {
				w.Guard, w.Err = 0, forWriter(failure, protocol)
			}
			return w.Err != nil
		})
	}
}

func (v *Verifier) askCoordinator(ctx context.Context, a Addition) PartitionErrors {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	image := v.Coordinator.options.Image()
	leader := coord.Transactions.Leader(image, coord.Transactions.PartitionFor(image, a.ID))
	if leader == v.Coordinator.options.BrokerID {
		return v.Coordinator.Add(ctx, a)
	}
	errs := failAll(a.Partitions, kerr.CoordinatorNotAvailable)
	if leader == meta.NoBroker {
		return errs
	}
	resp, err := v.Peers.Request(ctx, leader, &kmsg.AddPartitionsToTxnRequest{Version: 5, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
		TransactionalID: a.ID, ProducerID: a.Producer.ID, ProducerEpoch: a.Producer.Epoch, VerifyOnly: a.VerifyOnly,
		Topics: byTopic(a.Partitions, func(name string, numbers []int32) kmsg.AddPartitionsToTxnRequestTransactionTopic {
			return kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: name, Partitions: numbers}
		}),
	}}})
	if err != nil {
		return errs
	}
	for _, transaction := range resp.(*kmsg.AddPartitionsToTxnResponse).Transactions {
		for _, topic := range transaction.Topics {
			for _, p := range topic.Partitions {
				errs[replica.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = kerr.TypedErrorForCode(p.ErrorCode)
			}
		}
	}
	return errs
}

// forWriter words a coordinator's error as one that the writer knows how to handle.
func forWriter(failure *kerr.Error, protocol Protocol) error {
	switch {
	case failure == kerr.ProducerFenced:
		return meta.Errorf(kerr.InvalidProducerEpoch, "the transaction has ended or timed out, or a newer producer has taken over its transactional ID")
	case failure == kerr.TransactionAbortable && protocol == AddsItself:
		failure = kerr.InvalidTxnState
		fallthrough
	case failure == kerr.TransactionAbortable:
		return meta.Errorf(failure, "the partition was not added to the transaction")
	case failure.Retriable || failure == kerr.ConcurrentTransactions || failure == kerr.OperationNotAttempted:
		// As in Kafka, this is the error that every client retries without looking for another leader.
		return meta.Errorf(kerr.NotEnoughReplicas, "the transaction's coordinator could not confirm the write just now: %s", failure.Message)
	}
	return failure
}
