package server

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/admission"
)

// transactionStep passes a commit or an abort on to the coordinator, except the commit of a transaction of which a rule refused a batch.
type transactionStep struct{ gate *admission.Gate }

func (transactionStep) sees(api kmsg.Key) bool { return api == kmsg.EndTxn }

func (s transactionStep) handle(r request) (kmsg.Response, error) {
	decoded, err := r.decode()
	if err != nil {
		return nil, err
	}
	req := decoded.(*kmsg.EndTxnRequest)
	if req.Commit && !s.gate.MayCommit(r.client(), req.ProducerID, req.ProducerEpoch) {
		resp := kmsg.NewPtrEndTxnResponse()
		resp.ErrorCode = mustAbort(r.Version).Code
		return resp, nil
	}
	resp, err := r.exchange()
	if err == nil && !req.Commit && resp.(*kmsg.EndTxnResponse).ErrorCode == 0 {
		s.gate.Aborted(r.client(), req.ProducerID, req.ProducerEpoch)
	}
	return resp, err
}

// mustAbort returns the error after which a client aborts and goes on. Under the older transaction protocol clients
// take TRANSACTION_ABORTABLE and INVALID_TXN_STATE as fatal, and recover from UNKNOWN_PRODUCER_ID with a new epoch.
func mustAbort(endTxnVersion int16) *kerr.Error {
	const firstOfNewProtocol = 5
	if endTxnVersion >= firstOfNewProtocol {
		return kerr.TransactionAbortable
	}
	return kerr.UnknownProducerID
}
