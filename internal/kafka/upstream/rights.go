package upstream

// Custody is a promise to write later, so it is given only to a credential that could write when the cluster last said.
// What the cluster said is part of the memory, and so outlasts a restart.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Reasons why records are not taken into custody.
var (
	ErrCredentialRevoked = errors.New("the cluster rejects the credential that would deliver them")
	ErrWriteDenied       = errors.New("the cluster does not let this principal write to the topic")
	ErrWriteUnknown      = errors.New("the cluster has not yet shown that this principal may write to the topic")
	ErrPassing           = errors.New("the client's token does not name its principal, who could not be recognised later; see sasl.oauth.principal_claim")
)

// MayHold returns nil if records for a topic may be taken into custody under this credential. It never waits.
func (c *Cluster) MayHold(topic string) error {
	m := c.memory
	switch {
	case m.revoked.Load():
		return ErrCredentialRevoked
	case c.isRoot():
		return nil
	case c.principal.Passing:
		return ErrPassing
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	switch writable, known := m.writable[topic]; {
	case !known:
		return ErrWriteUnknown
	case !writable:
		return ErrWriteDenied
	}
	return nil
}

// Revoked reports whether the cluster has rejected the credential, and not accepted it since.
func (c *Cluster) Revoked() bool { return c.memory.revoked.Load() }

// Refusals counts the connections on which the credential was refused.
func (c *Cluster) Refusals() int64 { return c.refusals.Load() }

// CredentialAccepted says that the cluster has just accepted the credential, so nothing waits for an earlier refusal.
func (c *Cluster) CredentialAccepted() {
	c.backoff.reset()
	c.setRevoked(false)
	if c.Health() != nil {
		c.Refresh()
	}
}

// CredentialRevoked says that the cluster has just rejected the credential.
func (c *Cluster) CredentialRevoked(why error) {
	if c.setRevoked(true) {
		c.noisy.Error("the cluster rejects a credential; nothing more is taken into custody under it until it is accepted again", "error", why)
	}
}

func (c *Cluster) setRevoked(revoked bool) (changed bool) {
	m := c.memory
	if m.revoked.Swap(revoked) == revoked {
		return false
	}
	m.mu.Lock()
	m.markChanged(reshaped)
	m.mu.Unlock()
	c.changed(reshaped)
	return true
}

// LearnWritable takes in a broker's verdict on a write.
func (c *Cluster) LearnWritable(topic *Topic, writable bool) {
	if c.isRoot() {
		return
	}
	m := c.memory
	m.mu.RLock()
	was, known := m.writable[topic.Name]
	m.mu.RUnlock()
	if known && was == writable {
		return
	}
	m.mu.Lock()
	ch := m.markChanged(m.learnWritable(topic.Name, writable))
	m.mu.Unlock()
	c.changed(ch)
}

func (m *memory) learnWritable(topic string, writable bool) change {
	if was, known := m.writable[topic]; known && was == writable || m.topics[topic] == nil {
		return unchanged
	}
	m.writable[topic] = writable
	return reshaped
}

// learnRights takes in what a principal's Metadata says that it may do. A topic that it may no longer see is forgotten.
func (m *memory) learnRights(t *kmsg.MetadataResponseTopic) change {
	switch {
	case t.ErrorCode == kerr.TopicAuthorizationFailed.Code && t.Topic != nil && *t.Topic != "":
		return m.forget(m.topics[*t.Topic])
	case t.ErrorCode == kerr.TopicAuthorizationFailed.Code:
		return m.forget(m.topicsByID[t.TopicID])
	case t.ErrorCode != 0 || t.Topic == nil || t.AuthorizedOperations <= 0: // the broker does not say
		return unchanged
	}
	return m.learnWritable(*t.Topic, t.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) != 0)
}

// askingForRights returns a principal's request with the question of what it may do, and what hides the reply from
// a caller that has not asked.
func (c *Cluster) askingForRights(req *kmsg.MetadataRequest) (*kmsg.MetadataRequest, func(*kmsg.MetadataResponse)) {
	if c.isRoot() || req.IncludeTopicAuthorizedOperations {
		return req, func(*kmsg.MetadataResponse) {}
	}
	asking := *req
	asking.IncludeTopicAuthorizedOperations = true
	return &asking, func(resp *kmsg.MetadataResponse) {
		for i := range resp.Topics {
			resp.Topics[i].AuthorizedOperations = operationsUntold
		}
	}
}

// rootsCopy returns the root's copy of a topic if that is the same, so that many principals hold a topic once.
func (m *memory) rootsCopy(t *Topic) *Topic {
	if m.root == nil {
		return t
	}
	m.root.mu.RLock()
	defer m.root.mu.RUnlock()
	if same := m.root.topics[t.Name]; same != nil && same.equal(t) {
		return same
	}
	return t
}
