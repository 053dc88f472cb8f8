package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ListTransactions, versions 0 to 2. The pattern of version 2 is RE2, where Kafka takes Java's syntax.

func (s *Server) listTransactions(c *call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	resp := s.transactions.List(c.ctx, req)
	resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		return !c.may(opDescribe, onTransaction(t.TransactionalID))
	})
	return resp
}
