package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/proxy/internal/position"
)

const (
	portsFile   = "ports.json"
	portsFormat = 1
	// maxBrokerPorts bounds the listeners, whatever IDs a cluster names over the years.
	maxBrokerPorts = 4096
	portRetryPause = time.Second
)

// savedPorts is the file that keeps each broker's port across restarts.
type savedPorts struct {
	Format int           `json:"format"`
	Ports  map[int32]int `json:"ports"` // by broker ID
}

func newerPorts(path string) error {
	return fmt.Errorf("%s was written by a newer release of Weir: run that release, or remove the file", path)
}

// CheckFormat refuses a data folder in which a newer release's proxy has written. It changes nothing.
func CheckFormat(dataDir string) error {
	path := filepath.Join(dataDir, portsFile)
	data, _ := os.ReadFile(path) // New reports any other fault
	var saved savedPorts
	_ = json.Unmarshal(data, &saved)
	if saved.Format > portsFormat {
		return newerPorts(path)
	}
	return position.CheckFormat(filepath.Join(dataDir, positionsFile))
}

// ports keeps a listener open for every broker that was ever seen.
type ports struct {
	host   string
	within config.PortRange
	path   string
	log    *slog.Logger
	serve  func(l net.Listener, broker int32)
	// obsolete reports whether no client has any more use for a broker's port.
	obsolete func(broker int32) bool

	mu        sync.Mutex
	listeners map[int32]net.Listener
	failed    map[int32]time.Time
	closed    bool
}

// reopen listens on the remembered ports. A broker whose port was taken meanwhile
// gets another one later, which clients learn when they next ask for metadata.
func (p *ports) reopen(dataDir string) error {
	p.path = filepath.Join(dataDir, portsFile)
	p.listeners, p.failed = map[int32]net.Listener{}, map[int32]time.Time{}
	data, err := os.ReadFile(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var saved savedPorts
	err = json.Unmarshal(data, &saved)
	if saved.Format > portsFormat {
		return newerPorts(p.path)
	}
	if err != nil || saved.Format != portsFormat {
		p.log.Warn("ignoring a damaged list of ports; brokers get new ones", "file", p.path)
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for broker, port := range saved.Ports {
		if p.within != (config.PortRange{}) && (port < int(p.within.First) || port > int(p.within.Last)) {
			continue
		}
		l, err := p.listen(port)
		if err != nil {
			p.log.Warn("a broker's remembered port is taken, so it gets another; set broker_ports to a range that nothing else uses",
				"broker", broker, "port", port, "error", err)
			continue
		}
		p.listeners[broker] = l
		p.serve(l, broker)
	}
	return nil
}

func (p *ports) listen(port int) (net.Listener, error) {
	return net.Listen("tcp", net.JoinHostPort(p.host, strconv.Itoa(port)))
}

func portOf(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

// of returns a broker's port, which is open and on disk by then, or false if there is none to be had.
func (p *ports) of(broker int32) (int, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l, ok := p.listeners[broker]; ok {
		return portOf(l), true
	}
	if p.closed || time.Since(p.failed[broker]) < portRetryPause {
		return 0, false
	}
	l, err := p.listenOnFree()
	if err != nil && p.closeObsolete() {
		l, err = p.listenOnFree()
	}
	if err != nil {
		p.failed[broker] = time.Now()
		p.log.Error("no port for a broker, so consumers cannot reach it", "broker", broker, "error", err)
		return 0, false
	}
	delete(p.failed, broker)
	p.listeners[broker] = l
	p.save()
	p.serve(l, broker)
	p.log.Info("opened a port for a broker", "broker", broker, "address", l.Addr().String())
	return portOf(l), true
}

func (p *ports) listenOnFree() (net.Listener, error) {
	if len(p.listeners) >= maxBrokerPorts {
		return nil, fmt.Errorf("the sidecar serves at most %d brokers", maxBrokerPorts)
	}
	if p.within == (config.PortRange{}) {
		return p.listen(0)
	}
	for port := int(p.within.First); port <= int(p.within.Last); port++ {
		if l, err := p.listen(port); err == nil {
			return l, nil
		}
	}
	return nil, fmt.Errorf("broker_ports %s is exhausted: widen it to at least one free port for each broker", p.within)
}

func (p *ports) closeObsolete() bool {
	for _, broker := range slices.Sorted(maps.Keys(p.listeners)) {
		if p.obsolete(broker) {
			_ = p.listeners[broker].Close()
			delete(p.listeners, broker)
			return true
		}
	}
	return false
}

func (p *ports) save() {
	saved := savedPorts{Format: portsFormat, Ports: map[int32]int{}}
	for broker, l := range p.listeners {
		saved.Ports[broker] = portOf(l)
	}
	data, err := json.Marshal(saved)
	if err == nil {
		err = fsutil.WriteFile(p.path, data)
	}
	if err != nil {
		p.log.Warn("cannot save the brokers' ports; after a restart they may differ", "error", err)
	}
}

// missing counts the brokers that have no port.
func (p *ports) missing() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.failed)
}

func (p *ports) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, l := range p.listeners {
		_ = l.Close()
	}
}
