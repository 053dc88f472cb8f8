package upstream

// A sidecar stays with one cluster, since records that go to another are lost to their
// consumers. The cluster's ID is the first of these that there is:
//
//  1. Options.ClusterID, the operator's word;
//  2. the one kept with the store's records, or in the memory (storedid.go, recall.go);
//  3. the one that the seeds agree on (firstcontact.go).
//
// Every connection shows its ID before it is used, so another cluster gets no write and
// serves no read. To everything else, an address of another cluster is one that is down.

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const otherClusterMessage = "an address in upstream.brokers belongs to another cluster, and is not used"

// OtherClusterError reports an address that responds for another cluster than the sidecar's.
type OtherClusterError struct {
	Addr       string
	Found, Own string // cluster IDs; "" for a cluster that reports none
	Section    string // as in Options
}

func (e *OtherClusterError) Error() string { return e.Problem() + ": " + e.Remedy() }

// Problem says what is wrong.
func (e *OtherClusterError) Problem() string {
	return fmt.Sprintf("%s belongs to %s, and this sidecar stays with %s", e.Addr, nameCluster(e.Found), nameCluster(e.Own))
}

// Remedy says what an operator can do.
func (e *OtherClusterError) Remedy() string {
	section := cmp.Or(e.Section, "upstream")
	if e.Found == "" {
		return "correct " + section + ".brokers"
	}
	return fmt.Sprintf("correct %s.brokers or, to move the sidecar and its stored records there, set %[1]s.cluster_id to %q", section, e.Found)
}

func nameCluster(id string) string {
	if id == "" {
		return "a cluster without an ID"
	}
	return fmt.Sprintf("cluster %q", id)
}

// Seed is an address of Options.Seeds, and the cluster that it last responded for.
type Seed struct {
	Addr      string
	ClusterID string
}

// identity guards the choice of the cluster.
type identity struct {
	// mu is held from the check of a response's ID until the memory has taken it in, and to change the ID.
	mu    sync.Mutex
	seeds map[string]string // the cluster ID of each seed that has responded

	contacting chan struct{} // holds a token during a first contact
	stored     storedID
}

// OtherClusters lists the seeds that last responded for another cluster than the sidecar's, by address.
func (c *Cluster) OtherClusters() []Seed {
	own := c.ID()
	return slices.DeleteFunc(c.respondingSeeds(), func(s Seed) bool { return s.ClusterID == own })
}

func (c *Cluster) respondingSeeds() (seeds []Seed) {
	c.identity.mu.Lock()
	defer c.identity.mu.Unlock()
	for addr, id := range c.identity.seeds {
		seeds = append(seeds, Seed{addr, id})
	}
	slices.SortFunc(seeds, func(a, b Seed) int { return cmp.Compare(a.Addr, b.Addr) })
	return seeds
}

// learn remembers a response that came from addr, unless it is another cluster's.
func (c *Cluster) learn(addr string, resp *kmsg.MetadataResponse, before []*Topic) error {
	if !c.isRoot() {
		if err := c.tellRoot(addr, resp); err != nil {
			return err
		}
	}
	var brokers []Broker
	if c.reach.absent.Load() > 0 {
		brokers = c.Brokers()
	}
	ch, err := c.learnIfOwn(addr, resp, before)
	if err != nil {
		return err
	}
	if ch != unchanged {
		c.router.dropLostBrokers()
		c.redialRelisted(brokers)
	}
	c.changed(ch)
	return nil
}

func (c *Cluster) learnIfOwn(addr string, resp *kmsg.MetadataResponse, before []*Topic) (change, error) {
	c.identity.mu.Lock()
	defer c.identity.mu.Unlock()
	own, found := c.ID(), clusterIDOf(resp)
	if len(resp.Brokers) == 0 && (own == "" || found == "") {
		return unchanged, errNoBrokers // it is still starting, and may turn out to be anybody's
	}
	news := c.recordSeed(addr, found)
	if !c.isOwn(resp) {
		err := &OtherClusterError{Addr: addr, Found: found, Own: own, Section: c.opts.Section}
		if news {
			c.noisy.Error(otherClusterMessage, "error", err)
		}
		return unchanged, err
	}
	if len(resp.Brokers) == 0 {
		return unchanged, nil
	}
	return c.memory.learn(resp, before), nil
}

// recordSeed reports whether addr is a seed that has not responded with this ID before. It needs identity.mu.
func (c *Cluster) recordSeed(addr, clusterID string) (news bool) {
	if !slices.Contains(c.opts.Seeds, addr) {
		return false
	}
	last, lastResponded := c.identity.seeds[addr]
	c.identity.seeds[addr] = clusterID
	return !lastResponded || last != clusterID
}

// isOwn reports whether a response is from the sidecar's cluster, or may make its cluster that.
// A cluster without an ID gets one by an upgrade, and is then known by its brokers' addresses.
func (c *Cluster) isOwn(resp *kmsg.MetadataResponse) bool {
	own, found := c.ID(), clusterIDOf(resp)
	if own != "" || found == "" {
		return own == found
	}
	known := c.Brokers()
	return len(known) == 0 || slices.ContainsFunc(resp.Brokers, func(listed kmsg.MetadataResponseBroker) bool {
		addr := net.JoinHostPort(listed.Host, strconv.Itoa(int(listed.Port)))
		return slices.ContainsFunc(known, func(b Broker) bool { return b.Addr() == addr })
	})
}

// moveTo forgets the present cluster. No connection to it takes another request.
func (c *Cluster) moveTo(clusterID string) {
	c.identity.mu.Lock()
	clear(c.identity.seeds)
	c.memory.mu.Lock()
	c.memory.reset(clusterID)
	c.memory.heard, c.memory.surveyed = 0, 0
	c.memory.markChanged(reshaped)
	c.memory.mu.Unlock()
	c.identity.mu.Unlock()
	c.router.dropLostBrokers()
	c.changed(reshaped)
	c.Refresh()
	c.eachPrincipal(func(principal *Cluster) { principal.moveTo(clusterID) })
}
