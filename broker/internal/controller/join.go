package controller

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
)

// status is what any broker says of itself.
type status struct {
	Run meta.UUID `json:"run"`
	// Joined is set once the broker knows its cluster's ID.
	Joined bool `json:"joined"`
	// Founders are the IDs in its --peers.
	Founders []int32 `json:"founders"`
}

func (n *Node) status(context.Context, struct{}) (status, error) {
	return status{Run: n.run, Joined: n.folder.Self().Cluster != meta.UUID{}, Founders: peerIDs(n.options.Peers)}, nil
}

type statusResult struct {
	status
	broker int32
	err    error
}

// fetchStatuses asks brokers for their status, all at once.
func (n *Node) fetchStatuses(ctx context.Context, brokers []int32, timeout time.Duration) []statusResult {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	statuses := make([]statusResult, len(brokers))
	var calls sync.WaitGroup
	for i, id := range brokers {
		calls.Go(func() {
			s, err := rpcStatus.call(ctx, n, id, struct{}{})
			statuses[i] = statusResult{s, id, err}
		})
	}
	calls.Wait()
	return statuses
}

// discoverCluster looks at the brokers in --peers until this one is registered. It founds the
// cluster if there is none, and returns an error if the data folder is another's.
func (n *Node) discoverCluster() error {
	self, founders := n.options.ID, peerIDs(n.options.Peers)
	if len(founders) == 0 {
		founders = []int32{self}
	}
	others := meta.Without(founders, self)
	var foreign *peer.ForeignError
	strangers, joined, willing := 0, 0, 1
	for _, s := range n.fetchStatuses(n.ctx, others, 500*time.Millisecond) {
		switch {
		case errors.As(s.err, &foreign):
			strangers++
		case s.err != nil:
		case s.Joined:
			joined++
		case !slices.Equal(s.Founders, founders):
			return fmt.Errorf("broker %d lists the voters %v in --peers, and this one lists %v: give every broker the same list", s.broker, s.Founders, founders)
		default:
			willing++
		}
	}
	if joined == 0 && strangers > len(others)/2 {
		return n.folder.foreign(foreign.Remote.Cluster.String())
	}
	// An empty folder alone proves nothing, since the disk may have been wiped.
	blank := n.folder.Self().Cluster == meta.UUID{} && n.consensus.LastIndex() == 0
	if blank && joined == 0 && slices.Contains(founders, self) && willing > len(founders)/2 {
		if err := n.consensus.bootstrap(founders); err != nil && n.ctx.Err() == nil {
			return fmt.Errorf("cannot start a new cluster: %w", err)
		}
	}
	return nil
}

// register obtains this run's epoch. It outwaits an earlier run that fell silent.
func (n *Node) register(ctx context.Context) error {
	id := n.folder.get()
	if !n.replicas.Clean() {
		id.CleanEpoch = 0
	}
	request := &decide.Register{CleanEpoch: id.CleanEpoch, LastEpoch: id.Epoch, Broker: meta.Broker{
		ID: id.Broker, Run: n.run, Folder: id.Folder, Ticket: n.folder.ticket(), Release: n.options.Release, Format: meta.LatestFormat,
		Host: n.options.Host, Port: n.options.Port, Rack: n.options.Rack, PeerAddr: n.options.Peers[id.Broker],
	}}
	if request.Broker.PeerAddr == "" && n.options.PeerListener != nil {
		request.Broker.PeerAddr = reachable(n.options.PeerListener.Addr(), n.options.Host)
	}
	var giveUp time.Time
	for {
		response, err := n.send(ctx, &decide.Command{Register: request})
		if err != nil {
			return err
		}
		if response.Refusal == nil {
			n.epoch.Store(response.BrokerEpoch)
			n.link.get().interrupt()
			if n.consensus.store.markRegistered(response.BrokerEpoch) == nil { // otherwise the ticket stays, and vouches for the folder
				n.folder.markRegistered(response.BrokerEpoch)
			}
			n.log.Info("registered with the controller", "epoch", response.BrokerEpoch, "controller", n.Controller())
			return nil
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(2*n.Image().Config.SessionTimeout + time.Second)
		}
		if !errors.Is(response.Refusal, kerr.DuplicateBrokerRegistration) || time.Now().After(giveUp) || !pause(ctx, 50*time.Millisecond) {
			return response.Refusal
		}
	}
}

// reachable replaces a listener's wildcard host with the one that clients are told.
func reachable(listening net.Addr, host string) string {
	if addr, ok := listening.(*net.TCPAddr); ok && addr.IP.IsUnspecified() {
		return net.JoinHostPort(host, strconv.Itoa(addr.Port))
	}
	return listening.String()
}
