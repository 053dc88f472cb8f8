package controller

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/weirmq/weir/broker/internal/peer"
)

const pooledConns = 2

// transport carries Raft over the peer network, and keeps a restarted peer from
// costing more time than it must.
type transport struct {
	*raft.NetworkTransport
	ctx  context.Context
	raft atomic.Pointer[raft.Raft]
}

func newTransport(ctx context.Context, network *peer.Network, self int32, logger hclog.Logger) *transport {
	return &transport{ctx: ctx, NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:          stream{network.Listen(peer.Raft), network, brokerAddr(serverID(self))},
		Logger:          logger,
		MaxPool:         pooledConns,
		MaxRPCsInFlight: 1, // decisions are committed one at a time
		Timeout:         3 * time.Second,
	})}
}

// AppendEntries keeps trying a voter that is down. Raft's own back-off would grow to ten
// seconds, during which a voter that came back could not help to form a majority.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	heartbeat := request.PrevLogEntry == 0 && len(request.Entries) == 0
	for {
		err := pastStaleConns(func() error { return t.NetworkTransport.AppendEntries(id, target, request, response) })
		if err == nil || heartbeat || !pause(t.ctx, 100*time.Millisecond) || !t.stillWanted(id, request.Term) {
			return err
		}
	}
}

func (t *transport) stillWanted(id raft.ServerID, term uint64) bool {
	r := t.raft.Load()
	return r != nil && r.State() == raft.Leader && r.CurrentTerm() == term &&
		slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return s.ID == id })
}

func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestVote(id, target, request, response) })
}

// pastStaleConns repeats a call that may have drawn a pooled connection to a peer's earlier run.
func pastStaleConns(call func() error) error {
	err := call()
	for tries := 0; tries < pooledConns && peer.Gone(err); tries++ {
		err = call()
	}
	return err
}

type stream struct {
	net.Listener
	network *peer.Network
	self    brokerAddr
}

func (s stream) Addr() net.Addr { return s.self }

func (s stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return s.network.Dial(ctx, brokerID(address), peer.Raft)
}

type brokerAddr string

func (brokerAddr) Network() string  { return "broker" }
func (a brokerAddr) String() string { return string(a) }
