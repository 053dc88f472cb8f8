package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeTransactions, version 0.

func (s *Server) describeTransactions(c *call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeTransactionsResponse()
	// Each ID appears once in the response, so that repeating one cannot make a large response of a small request.
	ids, _ := distinct(req.TransactionalIDs, func(id string) string { return id })
	for _, id := range ids {
		state := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: c.denied(opDescribe, onTransaction(id))}
		if state.ErrorCode == 0 {
			state = s.transactions.Describe(c.ctx, id)
		}
		state.Topics = slices.DeleteFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			return !c.may(opDescribe, onTopic(t.Topic))
		})
		resp.TransactionStates = append(resp.TransactionStates, state)
	}
	return resp
}
