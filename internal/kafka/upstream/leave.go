package upstream

import "errors"

var errLeft = errors.New("the sidecar has moved to another cluster")

// AbortWrites fails the Produce calls that are under way, those of its principals too. Each result says whether it was sent.
func (c *Cluster) AbortWrites() {
	c.router.abortIf(func(*pipe) error { return errLeft })
	c.eachPrincipal((*Cluster).AbortWrites)
}
