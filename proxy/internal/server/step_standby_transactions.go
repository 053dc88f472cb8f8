package server

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/produce"
)

// standbyTransactionStep keeps a transaction on the cluster where it began. The producer ID that a transactional client
// sees names the decision under which it was issued. After a switch, that client gets the error from which all recover
// by an abort and a new ID, and nothing of its transaction reaches the active cluster.
type standbyTransactionStep struct{ engine *produce.Engine }

func (standbyTransactionStep) sees(api kmsg.Key) bool {
	switch api {
	case kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn:
		return true
	}
	return false
}

func (s standbyTransactionStep) handle(r request) (kmsg.Response, error) {
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	id := producerIDOf(req)
	shown := *id
	var current bool
	*id, current = r.conn.state.RealProducerID(shown)
	if init, ok := req.(*kmsg.InitProducerIDRequest); ok {
		if !current {
			init.ProducerID, init.ProducerEpoch = -1, -1
		}
		return initProducer(r.with(init))
	}
	if !current {
		return leftBehind(req), nil
	}
	resp, err := r.with(req).exchange()
	if ended, ok := resp.(*kmsg.EndTxnResponse); ok && ended.ErrorCode == 0 {
		s.engine.TransactionEnded(shown)
	}
	return resp, err
}

func producerIDOf(req kmsg.Request) *int64 {
	switch req := req.(type) {
	case *kmsg.InitProducerIDRequest:
		return &req.ProducerID
	case *kmsg.AddPartitionsToTxnRequest:
		return &req.ProducerID
	case *kmsg.AddOffsetsToTxnRequest:
		return &req.ProducerID
	case *kmsg.TxnOffsetCommitRequest:
		return &req.ProducerID
	}
	return &req.(*kmsg.EndTxnRequest).ProducerID
}

func initProducer(r request) (kmsg.Response, error) {
	resp, err := r.exchange()
	if issued, ok := resp.(*kmsg.InitProducerIDResponse); ok && issued.ErrorCode == 0 {
		issued.ProducerID = r.conn.state.ShowProducerID(issued.ProducerID)
	}
	return resp, err
}

// leftBehind responds for a transaction of an earlier decision. Its own cluster aborts it when it times out.
func leftBehind(req kmsg.Request) kmsg.Response {
	resp, code := req.ResponseKind(), kerr.UnknownProducerID.Code
	switch req := req.(type) {
	case *kmsg.AddPartitionsToTxnRequest:
		resp := resp.(*kmsg.AddPartitionsToTxnResponse)
		for _, t := range req.Topics {
			topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: p, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.AddOffsetsToTxnRequest:
		resp.(*kmsg.AddOffsetsToTxnResponse).ErrorCode = code
	case *kmsg.TxnOffsetCommitRequest: // clients take that error as fatal here, and the offsets count only after a commit, which fails
		resp := resp.(*kmsg.TxnOffsetCommitResponse)
		for _, t := range req.Topics {
			topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.EndTxnRequest:
		if req.Commit {
			resp.(*kmsg.EndTxnResponse).ErrorCode = code
		}
	}
	return resp
}
