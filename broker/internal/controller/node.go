// Package controller keeps a cluster's metadata and every broker's copy of it.
//
// Each broker has a Node. The voters among them form a Raft group, whose leader is the
// active controller: it decides (package decide) and commits each Delta.
// Every Node, the controller's too, keeps a link to it: a chain of heartbeats, whose
// responses bring new Deltas. No record ever waits for the controller.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
)

// Options describe one broker.
type Options struct {
	ID int32
	// DataDir is locked by the caller. The Node keeps identity.json and controller/ there.
	DataDir string
	// Host and Port are what clients are told.
	Host string
	Port int32
	Rack string
	// Release is shown to operators.
	Release string
	// PeerListener belongs to the Node from Open on. It is nil for a lone broker.
	PeerListener net.Listener
	// PeerTLS is nil for connections between brokers in the clear.
	PeerTLS *peer.TLS
	// Peers gives the peer addresses of the voters; it is empty for a lone broker.
	// In a new cluster it says who the voters are, and later only where they are.
	Peers map[int32]string
	// Static comes from meta.ParseStatic.
	Static  meta.Values
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Replicas is the part of a broker that holds logs.
type Replicas interface {
	// Apply is called on one goroutine with ever newer Images, skipping some if it is
	// slow. The first one shows this run's registration.
	Apply(*meta.Image)
	// LogEnds reports on each partition in turn, whether or not it has a leader.
	LogEnds([]meta.PartitionID) []meta.LogEnd
	// Clean reports whether the logs were found just as an orderly stop left them.
	Clean() bool
}

// Node is one broker's part in the control plane. It is safe for concurrent use.
type Node struct {
	options Options
	run     meta.UUID
	log     *slog.Logger
	metrics *metrics

	folder    *folder
	network   *peer.Network
	consensus *consensus
	handlers  map[string]http.Handler // by rpc
	server    *http.Server
	client    *http.Client

	replicas Replicas     // set before epoch
	epoch    atomic.Int64 // this run's; 0 until it is registered
	// received is the newest Image, and applied the newest that replicas has seen.
	received, applied watched[*meta.Image]
	link              watched[*link]
	active            atomic.Pointer[activeController]
	producerIDs       producerIDs

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	failed chan error
}

// Open checks that the data folder is this broker's, and starts to take part in Raft.
// Call it before anything else is written to the folder.
func Open(options Options) (_ *Node, err error) {
	n := &Node{options: options, run: meta.NewUUID(), log: options.Logger, failed: make(chan error, 1)}
	n.producerIDs.turn = make(chan struct{}, 1)
	n.received.set(meta.Empty(options.ID, options.Static))
	n.applied.set(n.Image())
	n.link.set(&link{controller: meta.NoBroker})
	n.folder, err = openFolder(options)
	if err != nil {
		if options.PeerListener != nil {
			_ = options.PeerListener.Close()
		}
		return nil, err
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.network = peer.New(options.PeerListener, options.PeerTLS, n.folder, n.log)
	n.consensus, err = openConsensus(n)
	if err != nil {
		n.cancel()
		n.network.Close()
		return nil, err
	}
	n.metrics = newMetrics(n)
	n.serveRPC()
	n.tasks.Go(n.followLeadership)
	n.tasks.Go(n.keepLink)
	return n, nil
}

// Start registers this run and returns once replicas has applied the first Image. That
// takes a majority of the voters. The broker may be made a leader from then on, so its
// logs must be recovered and its port bound.
func (n *Node) Start(ctx context.Context, replicas Replicas) error {
	n.replicas = replicas
	n.tasks.Go(n.applyImages)
	err := n.register(ctx)
	if err == nil {
		_, err = n.applied.await(ctx, n.ctx, func(img *meta.Image) bool { return img.Version > 0 })
	}
	select {
	case failure := <-n.failed:
		return failure
	default:
	}
	if err != nil {
		return err
	}
	// After a crash, the elections that waited for this broker are a moment away.
	soon, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = n.applied.await(soon, n.ctx, func(img *meta.Image) bool { return len(decide.LogEndQueries(img)) == 0 })
	n.tasks.Go(n.reportProgress)
	n.warnOfDisagreement()
	return nil
}

func (n *Node) applyImages() {
	for {
		img, err := n.received.await(n.ctx, n.ctx, func(img *meta.Image) bool { return img != n.applied.get() })
		if err != nil {
			return
		}
		// No log may be written before the folder knows its cluster.
		if err := n.folder.learn(img); err != nil {
			n.fail(err)
			return
		}
		n.replicas.Apply(img)
		n.applied.set(img)
		n.reportApplied(img.Version)
	}
}

func (n *Node) warnOfDisagreement() {
	inForce := n.Image().Settings.Controller
	for key, value := range n.options.Static.ClusterWide() {
		if inForce[key] != value {
			n.log.Warn("a cluster-wide setting differs from the active controller's, which is in force: start every broker with the same value, or use 'weir cluster config'",
				"setting", key, "here", value, "controller", inForce[key])
		}
	}
}

// Image returns the newest metadata. Until Start returns it may be empty, though it
// always holds the settings.
func (n *Node) Image() *meta.Image { return n.received.get() }

// Release returns this broker's ID and release.
func (n *Node) Release() (id int32, release string) { return n.options.ID, n.options.Release }

// Controller returns the active controller, or meta.NoBroker while none responds.
func (n *Node) Controller() int32 { return n.link.get().controller }

// HasController reports whether the last heartbeat had a response.
func (n *Node) HasController() bool { return n.Controller() != meta.NoBroker }

// Peers returns the connections between brokers, which replication uses too.
func (n *Node) Peers() *peer.Network { return n.network }

// Failed delivers the reason why this broker must stop.
func (n *Node) Failed() <-chan error { return n.failed }

func (n *Node) fail(err error) {
	select {
	case n.failed <- err:
	default:
	}
	n.cancel()
}

// Abandon leaves the cluster as a process that dies does, without waiting for the disk. Failed delivers the cause.
func (n *Node) Abandon(cause error) {
	n.fail(cause)
	n.network.Close()
}

// Stop ends all work, and returns once Replicas will not be called again.
func (n *Node) Stop() {
	n.cancel()
	n.network.Close() // first, so that nothing below waits for a silent peer
	_ = n.server.Close()
	n.consensus.stop()
	n.tasks.Wait()
}

// Close stops the Node. logsFlushed vouches that every log is closed and on disk, which
// lets the next run lead without its logs being compared with others.
func (n *Node) Close(logsFlushed bool) error {
	n.Stop()
	err := n.consensus.close()
	if epoch := n.epoch.Load(); logsFlushed && epoch > 0 {
		if markErr := n.folder.markClean(epoch); markErr != nil {
			err = errors.Join(err, fmt.Errorf("cannot record the clean stop: %w", markErr))
		}
	}
	return err
}
