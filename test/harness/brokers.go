package harness

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// BrokerOptions shapes a cluster of `weir broker` processes.
type BrokerOptions struct {
	Set           []string                // name=value, for every broker
	Voters        int                     // the first this many brokers vote; all of them by default
	Args          func(id int32) []string // more flags for one broker, such as --rack
	ClientOptions []kgo.Opt               // TLS or SASL, for checking that a broker is ready
}

// StartBrokers starts n `weir broker` processes with IDs 1 to n, and waits
// until each lists all. One broker stands alone, unless Voters is set.
func StartBrokers(t testing.TB, n int, options BrokerOptions) *Cluster {
	t.Helper()
	c := NewBrokers(t, n, options)
	c.Start()
	return c
}

// NewBrokers lays out a cluster, addresses included, that [Cluster.Start] will start.
func NewBrokers(t testing.TB, n int, options BrokerOptions) *Cluster {
	t.Helper()
	c := &Cluster{Kind: KindWeir, t: t, options: options}
	peerAddrs := make([]string, n)
	if n > 1 || options.Voters > 0 {
		var voters []string
		for i := range peerAddrs {
			peerAddrs[i] = FreeAddr(t)
			if i < cmp.Or(options.Voters, n) {
				voters = append(voters, fmt.Sprintf("%d=%s", i+1, peerAddrs[i]))
			}
		}
		c.peers = strings.Join(voters, ",")
	}
	for _, peerAddr := range peerAddrs {
		c.layOutBroker(peerAddr)
	}
	return c
}

// AddBroker starts one more broker, which does not vote, and waits until it answers.
func (c *Cluster) AddBroker() *Broker {
	c.t.Helper()
	if c.peers == "" {
		c.t.Fatal("a broker that stands alone takes no others; set BrokerOptions.Voters")
	}
	broker := c.layOutBroker(FreeAddr(c.t))
	broker.Restart()
	return broker
}

func (c *Cluster) layOutBroker(peerAddr string) *Broker {
	c.t.Helper()
	id := int32(len(c.Brokers) + 1)
	b := &Broker{ID: id, Addr: FreeAddr(c.t), PeerAddr: peerAddr, DataDir: filepath.Join(c.t.TempDir(), "data")}
	args := []string{"broker", "--id", fmt.Sprint(id), "--listen", b.Addr, "--data-dir", b.DataDir}
	if peerAddr != "" {
		args = append(args, "--peer-listen", peerAddr, "--peers", c.peers)
	}
	for _, setting := range c.options.Set {
		args = append(args, "--set", setting)
	}
	if c.options.Args != nil {
		args = append(args, c.options.Args(id)...)
	}
	b.Process = newProcess(c.t, Command{Name: fmt.Sprintf("broker %d", id), Path: Binary(c.t), Args: args},
		func() error { return listsBrokers(b.Addr, 1, c.options.ClientOptions) })
	c.Brokers = append(c.Brokers, b)
	return b
}
