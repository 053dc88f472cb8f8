package server

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/produce"
	"github.com/weirmq/weir/proxy/internal/transactional"
)

// holdPace is how long a transaction's first request, or a late commit, waits in a hold before it is told to come again. Some clients count their tries.
const holdPace = 2 * time.Second

// standbyTransactionStep keeps a transaction on the cluster where it began, and begins the next on the active one.
// The producer ID that a client sees names the decision under which it was issued. One that cannot be carried across a
// switch gets the error from which all clients recover by an abort and a new ID.
type standbyTransactionStep struct{ engine *produce.Engine }

func (standbyTransactionStep) sees(api kmsg.Key) bool {
	switch api {
	case kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn:
		return true
	}
	return false
}

// transactionRequest is a decoded request. id and epoch point into req.
type transactionRequest struct {
	request
	engine *produce.Engine
	req    kmsg.Request
	id     *int64
	epoch  *int16

	key      transactional.Key
	shown    transactional.Identity
	producer *transactional.Producer // nil if it is not remembered
}

func (s standbyTransactionStep) handle(r request) (kmsg.Response, error) {
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	t := transactionRequest{request: r, engine: s.engine, req: req}
	t.key.Principal = r.conn.producer.Principal
	t.key.TransactionalID, t.id, t.epoch = producerOf(req)
	t.shown = transactional.Identity{ID: *t.id, Epoch: *t.epoch}
	var superseded, current bool
	t.producer, superseded = s.engine.Producers().Find(t.key, t.shown, r.api() == kmsg.InitProducerID)
	*t.id, current = r.conn.state.RealProducerID(t.shown.ID)

	if t.commits() {
		passed, mayCommit := s.engine.Committing(r.conn.state, t.shown.ID)
		if !mayCommit {
			return t.refuseInHold(), nil
		}
		defer passed()
	}
	switch init, isInit := req.(*kmsg.InitProducerIDRequest); {
	case superseded && !current:
		return refuseTransaction(req, kerr.ProducerFenced), nil
	case isInit:
		return t.initProducer(init, current)
	case t.producer != nil:
		return t.passRemembered()
	case current:
		return t.pass()
	}
	return t.refuseForgotten(), nil
}

func producerOf(req kmsg.Request) (transactionalID string, id *int64, epoch *int16) {
	switch req := req.(type) {
	case *kmsg.InitProducerIDRequest: // producerIDStep has taken those without a transactional ID
		return *req.TransactionalID, &req.ProducerID, &req.ProducerEpoch
	case *kmsg.AddPartitionsToTxnRequest:
		return req.TransactionalID, &req.ProducerID, &req.ProducerEpoch
	case *kmsg.AddOffsetsToTxnRequest:
		return req.TransactionalID, &req.ProducerID, &req.ProducerEpoch
	case *kmsg.TxnOffsetCommitRequest:
		return req.TransactionalID, &req.ProducerID, &req.ProducerEpoch
	}
	end := req.(*kmsg.EndTxnRequest)
	return end.TransactionalID, &end.ProducerID, &end.ProducerEpoch
}

func (t transactionRequest) present(who transactional.Identity) { *t.id, *t.epoch = who.ID, who.Epoch }

func (t transactionRequest) commits() bool {
	end, ok := t.req.(*kmsg.EndTxnRequest)
	return ok && end.Commit
}

func (t transactionRequest) refuseInHold() kmsg.Response {
	select {
	case <-t.conn.state.Changed():
	case <-time.After(holdPace):
	case <-t.conn.server.stopping:
	}
	return refuseTransaction(t.req, kerr.ConcurrentTransactions)
}

func (t transactionRequest) initProducer(init *kmsg.InitProducerIDRequest, current bool) (kmsg.Response, error) {
	switch {
	case t.producer != nil:
		if err := t.move(); err != nil {
			return refuseTransaction(init, err), nil
		}
		// A current identity goes as it is, so that the coordinator knows a repeat.
		if held := t.producer.Renewing(); !current {
			t.present(held)
		}
	case !current && transactional.WasFenced(t.context(), t.conn.state, t.clusters(), t.key.TransactionalID, t.shown):
		return refuseTransaction(init, kerr.ProducerFenced), nil
	case !current:
		t.present(transactional.None)
	}
	resp, err := t.with(init).exchange()
	if issued, ok := resp.(*kmsg.InitProducerIDResponse); ok && issued.ErrorCode == 0 {
		identity := transactional.Identity{ID: issued.ProducerID, Epoch: issued.ProducerEpoch}
		if p := t.engine.Producers().Issued(t.key, t.producer, t.conn.state, t.shown, identity, init.TransactionTimeoutMillis); p != nil {
			t.reserve(p)
		}
		issued.ProducerID = t.conn.state.ShowProducerID(issued.ProducerID)
	}
	return resp, err
}

func (t transactionRequest) clusters() transactional.Clusters {
	return transactional.Clusters{Active: t.conn.cluster, Other: t.conn.clusterOn(t.conn.side().Other())}
}

// reserve does not wait, so that no client depends on the cluster that is not active.
func (t transactionRequest) reserve(p *transactional.Producer) {
	server, state, clusters := t.conn.server, t.conn.state, t.clusters()
	server.running.Go(func() { p.Reserve(server.ctx, state, clusters) })
}

// move returns the error for the client, if the producer cannot be brought to the active cluster.
func (t transactionRequest) move() *kerr.Error {
	moved, err := t.producer.Move(t.context(), t.conn.state, t.clusters())
	if moved {
		t.reserve(t.producer)
	}
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*kerr.Error](err); ok && !transactional.Passing(err) {
		return refusal
	}
	_ = t.conn.pause(outagePace) // a shutdown only ends it early
	return kerr.CoordinatorNotAvailable
}

func (t transactionRequest) passRemembered() (kmsg.Response, error) {
	state, p := t.conn.state, t.producer
	adds := t.api() == kmsg.AddPartitionsToTxn || t.api() == kmsg.AddOffsetsToTxn
	if adds && p.Idle() {
		if state.Hold != nil { // begun now, it would be open at the switch
			return t.refuseInHold(), nil
		}
		if err := t.move(); err != nil {
			return refuseTransaction(t.req, err), nil
		}
	}
	pass, passes := p.Pass(state)
	var resp kmsg.Response
	var err error
	switch {
	case passes:
		if t.commits() {
			p.Committing()
		}
		t.present(pass.As)
		resp, err = t.pass()
	case t.commits():
		resp = t.commitLeftBehind()
	default:
		resp = leftBehind(t.req)
	}
	switch ended, isEnd := resp.(*kmsg.EndTxnResponse); {
	case isEnd && ended.ErrorCode == 0:
		p.Ended(pass, t.commits(), passes)
	case t.api() == kmsg.TxnOffsetCommit || added(resp):
		p.Began(state)
	}
	return resp, err
}

// commitLeftBehind responds to a commit of an earlier decision's transaction. If it is the repeat of one that took effect,
// an abort would have the client write the transaction again.
func (t transactionRequest) commitLeftBehind() kmsg.Response {
	switch t.producer.CommitOutcome(t.context(), t.conn.state, t.clusters()) {
	case transactional.Committed:
		return t.req.ResponseKind()
	case transactional.Fenced:
		return refuseTransaction(t.req, kerr.ProducerFenced)
	case transactional.Unknown:
		if t.context().Err() != nil { // another switch, or a shutdown, has cut the asking short
			return refuseTransaction(t.req, kerr.CoordinatorNotAvailable)
		}
		t.conn.server.log.Warn("a commit may have taken effect on the cluster that was left, which does not respond; its client is told to abort",
			"transactional_id", t.key.TransactionalID)
	case transactional.NotCommitted:
	}
	return leftBehind(t.req)
}

func (t transactionRequest) pass() (kmsg.Response, error) {
	resp, err := t.with(t.req).exchange()
	if ended, ok := resp.(*kmsg.EndTxnResponse); ok && ended.ErrorCode == 0 {
		t.engine.TransactionEnded(t.shown.ID)
	} else if added(resp) && t.conn.state.Hold == nil {
		t.engine.TransactionBegan(t.conn.state, t.shown.ID)
	}
	return resp, err
}

// added reports whether a response says that something has been added to a transaction.
func added(resp kmsg.Response) bool {
	switch resp := resp.(type) {
	case *kmsg.AddOffsetsToTxnResponse:
		return resp.ErrorCode == 0
	case *kmsg.AddPartitionsToTxnResponse:
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					return true
				}
			}
		}
	}
	return false
}

// refuseForgotten responds to a producer of an earlier decision that an earlier run of the sidecar may have carried over.
// If its commit may have taken effect there, it must not be told to abort: it would write the transaction again.
func (t transactionRequest) refuseForgotten() kmsg.Response {
	if end, ok := t.req.(*kmsg.EndTxnRequest); ok && end.Commit {
		switch committed, err := transactional.MayHaveCommitted(t.context(), t.conn.state, t.clusters(), end.TransactionalID); {
		case err != nil:
			_ = t.conn.pause(outagePace) // a shutdown only ends it early
			return refuseTransaction(end, kerr.CoordinatorNotAvailable)
		case committed:
			return refuseTransaction(end, kerr.ProducerFenced)
		}
	}
	return leftBehind(t.req)
}

// leftBehind responds for a transaction of an earlier decision, which its own cluster aborts.
func leftBehind(req kmsg.Request) kmsg.Response {
	if end, ok := req.(*kmsg.EndTxnRequest); ok && !end.Commit {
		return req.ResponseKind()
	}
	return refuseTransaction(req, kerr.UnknownProducerID)
}

func refuseTransaction(req kmsg.Request, why *kerr.Error) kmsg.Response {
	resp, code := req.ResponseKind(), why.Code
	firstWithFenced := int16(2)
	if req.Key() == kmsg.InitProducerID.Int16() {
		firstWithFenced = 4
	}
	if code == kerr.ProducerFenced.Code && req.GetVersion() < firstWithFenced {
		code = kerr.InvalidProducerEpoch.Code
	}
	switch req := req.(type) {
	case *kmsg.InitProducerIDRequest:
		resp := resp.(*kmsg.InitProducerIDResponse)
		resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = code, -1, -1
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
	case *kmsg.TxnOffsetCommitRequest: // clients take such errors as fatal here, and the offsets count only after a commit, which fails
		resp := resp.(*kmsg.TxnOffsetCommitResponse)
		for _, t := range req.Topics {
			topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.EndTxnRequest:
		resp.(*kmsg.EndTxnResponse).ErrorCode = code
	}
	return resp
}
