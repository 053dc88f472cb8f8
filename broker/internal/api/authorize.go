package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
)

// The operations that ACLs allow.
const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

// anonymous is the principal of a client that has not said who it is.
const anonymous = "User:ANONYMOUS"

var onCluster = meta.ClusterResource

func onTopic(name string) meta.Resource {
	return meta.Resource{Type: kmsg.ACLResourceTypeTopic, Name: name}
}

func onGroup(id string) meta.Resource {
	return meta.Resource{Type: kmsg.ACLResourceTypeGroup, Name: id}
}

func onTransaction(id string) meta.Resource {
	return meta.Resource{Type: kmsg.ACLResourceTypeTransactionalId, Name: id}
}

// guarded gives, for each type of resource, its refusal and the operations that apply to it.
var guarded = map[kmsg.ACLResourceType]struct {
	refusal    *kerr.Error
	operations []kmsg.ACLOperation
}{
	kmsg.ACLResourceTypeTopic: {kerr.TopicAuthorizationFailed,
		[]kmsg.ACLOperation{opRead, opWrite, opCreate, opDelete, opAlter, opDescribe, opDescribeConfigs, opAlterConfigs}},
	kmsg.ACLResourceTypeGroup: {kerr.GroupAuthorizationFailed,
		[]kmsg.ACLOperation{opRead, opDelete, opDescribe, opDescribeConfigs, opAlterConfigs}},
	kmsg.ACLResourceTypeCluster: {kerr.ClusterAuthorizationFailed,
		[]kmsg.ACLOperation{opCreate, opAlter, opDescribe, opClusterAction, opDescribeConfigs, opAlterConfigs, opIdempotentWrite}},
	kmsg.ACLResourceTypeTransactionalId: {kerr.TransactionalIDAuthorizationFailed, []kmsg.ACLOperation{opWrite, opDescribe}},
}

func (c *call) access(op kmsg.ACLOperation) meta.Access {
	return meta.Access{Principal: c.conn.principal, Host: c.host, Operation: op}
}

// may reports whether the caller may do op on r. It allocates nothing and leaves no trace,
// so use it to filter a list, and refusal for what the caller asked for by name.
func (c *call) may(op kmsg.ACLOperation, r meta.Resource) bool {
	return c.conn.peer != noPeer || c.conn.server.controller.Image().Allows(c.access(op), r)
}

// mayWriteIdempotently reports whether the caller may have a producer ID outside transactions.
func (c *call) mayWriteIdempotently() bool {
	return c.may(opIdempotentWrite, onCluster) || c.conn.server.controller.Image().AllowsAny(c.access(opWrite), kmsg.ACLResourceTypeTopic)
}

// refusal returns nil if the caller may do op on r, and otherwise logs and returns the
// authorization error for r's type. Ask before looking r up: a refusal must not tell
// whether it exists.
func (c *call) refusal(op kmsg.ACLOperation, r meta.Resource) *meta.Error {
	if c.may(op, r) {
		return nil
	}
	c.conn.server.log.Warn("refused a request that no ACL allows",
		"principal", c.conn.principal, "client", c.host, "operation", op.String(), "type", r.Type.String(), "name", clip(r.Name))
	return meta.Errorf(guarded[r.Type].refusal, "%s lacks the permission %s on %s %q", c.conn.principal, op, r.Type, clip(r.Name))
}

// denied is refusal's error code, or 0.
func (c *call) denied(op kmsg.ACLOperation, r meta.Resource) int16 {
	code, _ := c.refusal(op, r).Wire()
	return code
}

// operations returns the bit field of what the caller may do on r.
func (c *call) operations(r meta.Resource) (bits int32) {
	for _, op := range guarded[r.Type].operations {
		if c.may(op, r) {
			bits |= 1 << op
		}
	}
	return bits
}

// clip shortens a name that a client chose.
func clip(name string) string { return name[:min(len(name), 255)] }
