package dev

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/broker"
	"github.com/weirmq/weir/proxy"
)

const (
	planFile       = "plan.json"
	planFormat     = 1
	defaultBrokers = 3
)

// plan keeps the brokers' addresses across restarts. Broker n is at index n-1.
type plan struct {
	Format  int          `json:"format"`
	Brokers []brokerPlan `json:"brokers"`
}

type brokerPlan struct {
	Listen     string `json:"listen"`
	PeerListen string `json:"peer_listen"`
}

type outageRequest struct {
	duration time.Duration
	begun    chan Outage // told once the brokers have stopped
}

// cluster is the brokers of weir dev. After the first start, only supervise touches them.
type cluster struct {
	release string
	dir     string
	plan    plan
	log     *slog.Logger
	metrics prometheus.Registerer
	outages chan outageRequest
	outage  atomic.Pointer[Outage]

	running     []*broker.Broker
	held        []net.Listener // the brokers' ports, during an outage
	failed      chan error
	stopWatches context.CancelFunc
}

func planCluster(dir string, count int, release string, log *slog.Logger, metrics prometheus.Registerer) (*cluster, error) {
	c := &cluster{dir: dir, release: release, log: log, metrics: metrics, outages: make(chan outageRequest)}
	path := filepath.Join(dir, planFile)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		c.plan = plan{Format: planFormat, Brokers: make([]brokerPlan, cmp.Or(count, defaultBrokers))}
	case err != nil:
		return nil, err
	case json.Unmarshal(data, &c.plan) != nil || c.plan.Format != planFormat || len(c.plan.Brokers) == 0:
		return nil, fmt.Errorf("%s is damaged, or from a newer release of Weir: run that release, or choose another --data-dir", path)
	case count != 0 && count != len(c.plan.Brokers):
		return nil, &proxy.ConfigError{Err: fmt.Errorf("%s holds a cluster of %d: leave --brokers out, or choose another --data-dir", dir, len(c.plan.Brokers))}
	}
	return c, os.MkdirAll(dir, 0o700)
}

func (c *cluster) addresses() (addrs []string) {
	for _, b := range c.plan.Brokers {
		addrs = append(addrs, b.Listen)
	}
	return addrs
}

func (c *cluster) start(ctx context.Context) error {
	if err := c.choosePorts(); err != nil {
		return err
	}
	peers := map[int32]string{}
	for i, b := range c.plan.Brokers {
		peers[int32(i+1)] = b.PeerListen
	}
	c.running = make([]*broker.Broker, len(peers))
	starting, startCtx := errgroup.WithContext(ctx)
	for i, b := range c.plan.Brokers {
		name := strconv.Itoa(i + 1)
		starting.Go(func() (err error) {
			c.running[i], err = broker.Start(startCtx, broker.Config{
				ID: int32(i + 1), Listen: b.Listen, PeerListen: b.PeerListen, Peers: peers, DataDir: filepath.Join(c.dir, name),
				Release: c.release,
				Logger:  slog.New(quietHandler{c.log.Handler()}),
				Metrics: prometheus.WrapRegistererWith(prometheus.Labels{"dev_broker": name}, c.metrics),
			})
			if err != nil {
				return fmt.Errorf("broker %s: %w", name, err)
			}
			return nil
		})
	}
	var watching context.Context
	watching, c.stopWatches = context.WithCancel(context.Background())
	if err := starting.Wait(); err != nil {
		c.stop()
		return err
	}
	c.outage.Store(&Outage{})
	failed := make(chan error, len(c.running))
	c.failed = failed
	for i, b := range c.running {
		go func() {
			select {
			case err := <-b.Failed():
				failed <- fmt.Errorf("broker %d: %w", i+1, err)
			case <-watching.Done():
			}
		}()
	}
	return nil
}

func (c *cluster) stop() {
	c.stopWatches()
	var closing sync.WaitGroup
	for i, b := range c.running {
		if b != nil {
			closing.Go(func() {
				if err := b.Close(); err != nil {
					c.log.Error("stopping a broker", "broker", i+1, "error", err)
				}
			})
		}
	}
	closing.Wait()
	c.running, c.failed = nil, nil
}

// supervise runs outages until ctx ends or a broker fails, and then stops the brokers.
// An outage asked for during another replaces its end.
func (c *cluster) supervise(ctx context.Context) error {
	defer c.stop()
	defer c.releasePorts()
	var back <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-c.failed:
			return err
		case request := <-c.outages:
			c.stop()
			c.holdPorts()
			back = time.After(request.duration)
			c.log.Info("outage: the brokers have stopped", "duration", request.duration)
			c.outage.Store(&Outage{Until: time.Now().Add(request.duration)})
			request.begun <- *c.outage.Load()
		case <-back:
			c.releasePorts()
			if err := c.start(ctx); err != nil {
				return err
			}
			c.log.Info("outage over: the brokers are back")
		}
	}
}

// quietHandler leaves out the brokers' routine lines unless debugging, so that the sidecar's stand out.
type quietHandler struct{ slog.Handler }

func (h quietHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.Handler.Enabled(ctx, level) && (level >= slog.LevelWarn || h.Handler.Enabled(ctx, slog.LevelDebug))
}

func (h quietHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return quietHandler{h.Handler.WithAttrs(attrs)}
}

func (h quietHandler) WithGroup(name string) slog.Handler {
	return quietHandler{h.Handler.WithGroup(name)}
}
