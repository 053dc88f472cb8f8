package broker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/broker/internal/api"
	"github.com/weirmq/weir/broker/internal/controller"
	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/interbroker"
	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share"
	"github.com/weirmq/weir/broker/internal/txn"
	"github.com/weirmq/weir/broker/internal/vfs"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/sock"
)

// Broker is a running node.
type Broker struct {
	cfg      Config
	log      *slog.Logger
	metrics  *registry
	addr     string
	security security
	failed   chan error

	awaiting atomic.Pointer[string] // the step of the start that is using the disk, if one is
	disk     *disk
	clients  net.Listener
	node     *controller.Node
	replicas *replica.Manager

	undo      []func() // takes the broker apart, last first
	closeOnce sync.Once
	closed    chan struct{} // closeErr is set by then
	closeErr  error
}

// Start returns once the broker has joined its cluster and serves clients. That takes a majority of the
// controller's voters, so the brokers of one process must be started concurrently. ctx bounds only the start.
func Start(ctx context.Context, cfg Config) (*Broker, error) { return start(ctx, cfg, vfs.OS) }

func start(ctx context.Context, cfg Config, fs vfs.FS) (*Broker, error) {
	static, err := cfg.check()
	if err != nil {
		return nil, &ConfigError{err}
	}
	cfg.DataDir, err = filepath.Abs(cfg.DataDir)
	if err != nil {
		return nil, err
	}
	b := &Broker{
		cfg: cfg, log: cmp.Or(cfg.Logger, slog.Default()), metrics: newRegistry(cfg.Metrics), disk: newDisk(fs),
		failed: make(chan error, 1), closed: make(chan struct{}),
	}
	settings := meta.Empty(cfg.ID, static).Config
	b.security, err = loadSecurity(&cfg, settings, b.log)
	if err != nil {
		return nil, &ConfigError{err}
	}
	b.onClose(b.metrics.unregisterAll)
	if err := b.launch(ctx, static, settings); err != nil {
		return nil, err
	}
	b.log.Info("broker is ready", "id", cfg.ID, "listen", b.clients.Addr().String(), "advertise", b.addr, "data_dir", cfg.DataDir)
	return b, nil
}

func (b *Broker) onClose(step func()) { b.undo = append(b.undo, step) }

// open takes the folder and the ports, and recovers what is on disk. Clients that connect now wait for serve.
func (b *Broker) open(ctx context.Context, static meta.Values) error {
	cfg := &b.cfg
	defer b.awaiting.Store(nil)
	b.awaiting.Store(new("locking the data folder"))
	lock, err := fsutil.LockDir(cfg.DataDir)
	if err != nil {
		return err
	}
	b.onClose(func() { _ = lock.Close() })
	b.awaiting.Store(new("checking the formats of the logs"))
	// Raft writes as soon as it is open, and so does the recovery of each log.
	if err := log.CheckFormats(vfs.OS, cfg.DataDir); err != nil {
		return err
	}
	b.awaiting.Store(nil)
	b.clients, err = b.listen(ctx, cfg.Listener, cfg.Listen, "--listen")
	if err != nil {
		return err
	}
	var peers net.Listener
	if cfg.PeerListen != "" {
		peers, err = b.listen(ctx, cfg.PeerListener, cfg.PeerListen, "--peer-listen")
		if err != nil {
			return err
		}
	}
	host, port := b.advertised()
	b.addr = net.JoinHostPort(host, strconv.Itoa(int(port)))

	b.awaiting.Store(new("opening the controller's files"))
	b.node, err = controller.Open(controller.Options{
		ID: cfg.ID, DataDir: cfg.DataDir, Host: host, Port: port, Rack: cfg.Rack, Release: cfg.Release,
		PeerListener: peers, PeerTLS: b.security.peers, Peers: cfg.Peers, Static: static, Logger: b.log, Metrics: b.metrics,
	})
	if err != nil {
		return err
	}
	// The watch outlasts closeState, which syncs every log.
	b.background(func(ctx context.Context) { b.watchDisk(ctx, b.node.Image().Config.DiskTimeout) })
	b.onClose(b.closeState)
	b.awaiting.Store(new("recovering the logs"))
	b.replicas, err = replica.Open(replica.Options{
		ID: cfg.ID, FS: b.disk, Dir: cfg.DataDir, Writers: writers(),
		Newest: b.node.Image, Logger: b.log, Metrics: b.metrics,
	})
	return err
}

// listen opens addr, unless there is a listener already.
func (b *Broker) listen(ctx context.Context, listener net.Listener, addr, flag string) (_ net.Listener, err error) {
	if listener == nil {
		listener, err = sock.Listen(ctx, addr, flag)
	}
	if err == nil {
		b.onClose(func() { _ = listener.Close() })
	}
	return listener, err
}

// advertised relies on the addresses having been checked.
func (b *Broker) advertised() (host string, port int32) {
	host, port, _ = splitAddr("", cmp.Or(b.cfg.Advertise, b.cfg.Listen))
	if port == 0 {
		_, port, _ = splitAddr("", b.clients.Addr().String())
	}
	return host, port
}

// identity names the one listener after its security protocol, as Kafka does by default.
func (b *Broker) identity() meta.Identity {
	protocol := "PLAINTEXT"
	if b.security.clients.TLS != nil {
		protocol = "SSL"
	}
	if len(b.security.clients.Mechanisms) > 0 {
		protocol = "SASL_" + protocol
	}
	return meta.Identity{
		NodeID: b.cfg.ID, BrokerID: b.cfg.ID, Rack: b.cfg.Rack, LogDirs: []string{b.cfg.DataDir},
		Listeners: []string{protocol + "://" + b.clients.Addr().String()}, Advertised: []string{protocol + "://" + b.addr},
	}
}

// serve joins the cluster and then serves clients.
func (b *Broker) serve(ctx context.Context, settings *meta.BrokerConfig) error {
	dial := func(ctx context.Context, id int32) (net.Conn, error) {
		return b.node.Peers().Dial(ctx, id, peer.Replication)
	}
	peers := interbroker.NewClient(dial)
	b.onClose(peers.Close)

	// Coordinators are made here, since they must watch their topics before the first image is applied.
	groups := group.New(group.Options{
		BrokerID: b.cfg.ID, Image: b.node.Image, Replicas: b.replicas, Peers: peers, Logger: b.log, Metrics: b.metrics,
	})
	b.onClose(groups.Close)
	shares := share.New(share.Options{
		BrokerID: b.cfg.ID, Image: b.node.Image, Replicas: b.replicas, Groups: groups, Peers: peers, Logger: b.log, Metrics: b.metrics,
	})
	markers := &txn.Markers{BrokerID: b.cfg.ID, Replicas: b.replicas, Groups: groups, Peers: peers}
	transactions := txn.New(txn.Options{
		BrokerID: b.cfg.ID, Image: b.node.Image, Log: coord.ReplicatedLog{Replicas: b.replicas, Topic: meta.TransactionsTopic},
		CatchUp: b.node.CatchUp, NewProducerID: b.node.NextProducerID, SendMarkers: markers.Send, Logger: b.log, Metrics: b.metrics,
	})
	b.replicas.Watch(meta.TransactionsTopic, replica.Observer{Lead: transactions.Lead, Resign: transactions.Resign})
	b.onClose(transactions.Close)

	if err := b.node.Start(ctx, b.replicas); err != nil {
		return err
	}
	b.background(func(ctx context.Context) {
		replica.Run(ctx, b.replicas, replica.Cluster{Dial: dial, AlterISR: b.node.AlterISR})
	})
	b.background(b.watchForFailure)

	quotaWindow := time.Duration(settings.QuotaWindowSeconds) * time.Second
	server := api.NewServer(api.Options{
		BrokerID:     b.cfg.ID,
		Identity:     b.identity(),
		Controller:   b.node,
		Replicas:     b.replicas,
		Peers:        peers,
		Groups:       groups,
		Shares:       shares,
		Transactions: transactions,
		Markers:      markers,
		Limits: api.Limits{
			RequestBytes: int(settings.SocketRequestMaxBytes), Idle: settings.ConnectionsMaxIdle,
			Handshake: settings.HandshakeTimeout, BufferedBytes: settings.QueuedRequestBytes,
			QuotaWindow: quotaWindow, QuotaBurst: time.Duration(settings.QuotaWindows-1) * quotaWindow,
		},
		Security: b.security.clients,
		Logger:   b.log,
		Metrics:  b.metrics,
	})
	b.onClose(server.Close)
	b.onClose(shares.Close) // first, so that no connection waits for a coordinator to release its records
	server.Serve(b.node.Peers().Listen(peer.Replication))
	server.Serve(b.clients)
	return nil
}

// background runs a job until the broker closes.
func (b *Broker) background(job func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { job(ctx) })
	b.onClose(func() {
		cancel()
		running.Wait()
	})
}

func (b *Broker) watchForFailure(ctx context.Context) {
	select {
	case err := <-b.node.Failed():
		b.failed <- err
	case err := <-b.replicas.Failed():
		b.failed <- fmt.Errorf("%w; check the disk, and start the broker again", err)
	case <-ctx.Done():
	}
}

// closeState closes the logs before the controller's node, which records whether that worked.
func (b *Broker) closeState() {
	b.node.Stop()
	flushed := false
	if b.replicas != nil {
		b.closeErr = b.replicas.Close()
		flushed = b.closeErr == nil
	}
	b.closeErr = cmp.Or(b.closeErr, b.node.Close(flushed))
}

// Addr is the host:port that clients are told to use.
func (b *Broker) Addr() string { return b.addr }

// Failed delivers the error that makes it unsafe for the broker to go on. The caller should then Close it.
func (b *Broker) Failed() <-chan error { return b.failed }

// HandOver moves leadership to other brokers, waiting a few seconds at most for a controller. Call it before
// Close, unless the whole cluster is stopping.
func (b *Broker) HandOver(ctx context.Context) error {
	done := make(chan error, 1)
	go func() { done <- b.node.HandOver(ctx) }() // it asks the logs how far they reach
	select {
	case err := <-done:
		return err
	case <-b.disk.hung:
		return b.disk.err
	}
}

// Close stops serving, makes the logs durable, and frees the ports and the folder. If the disk hangs it returns an
// error, and the rest follows when the disk responds.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		go func() {
			defer close(b.closed)
			for _, step := range slices.Backward(b.undo) {
				step()
			}
		}()
	})
	select {
	case <-b.closed:
		return b.closeErr
	case <-b.disk.hung:
		return b.disk.err
	}
}
