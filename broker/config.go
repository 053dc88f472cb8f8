package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/broker/internal/meta"
)

// Config says how to run one broker.
type Config struct {
	// ID is unique in the cluster. A data folder stays with the ID that made it.
	ID int32
	// Listen is the host:port for clients. Port 0 takes any free port.
	Listen string
	// Advertise is the host:port that clients are told to use. It defaults to the address listened on.
	Advertise string
	// DataDir holds the logs and the controller's state. It is made if need be, and locked.
	DataDir string
	// Rack, if set, keeps a partition's replicas apart.
	Rack string
	// PeerListen is the host:port for other brokers: the controller's quorum and replication.
	PeerListen string
	// Peers holds the PeerListen addresses of the controller's voters by ID. Without it the broker stands alone.
	Peers map[int32]string
	// Listener and PeerListener, if set, are already open at Listen and PeerListen. The broker closes them once it has taken them.
	Listener, PeerListener net.Listener
	// Settings holds broker settings under Kafka's names.
	Settings map[string]string

	// Release names this build in `weir cluster status`.
	Release string

	// Logger defaults to slog's default.
	Logger *slog.Logger
	// Metrics may be nil. A broker removes its metrics when it closes, so its successor can use the same one;
	// brokers that run side by side need it wrapped with a label each.
	Metrics prometheus.Registerer
}

// ConfigError reports a Config that cannot work, as opposed to a failure to start.
type ConfigError struct{ Err error }

func (e *ConfigError) Error() string { return e.Err.Error() }
func (e *ConfigError) Unwrap() error { return e.Err }

// check returns the settings, or what is wrong with the Config. It names the flags of `weir broker`.
func (c *Config) check() (meta.Values, error) {
	switch {
	case c.ID < 0:
		return nil, fmt.Errorf("--id is %d: it must be 0 or more", c.ID)
	case c.DataDir == "":
		return nil, errors.New("--data-dir is empty: name a folder")
	case len(c.Peers) > 0 && c.PeerListen == "":
		return nil, errors.New("--peers needs --peer-listen, the address at which the other brokers reach this one")
	case len(c.Peers) == 0 && c.PeerListen != "":
		return nil, errors.New("--peer-listen needs --peers, the list of the controller's voters")
	}
	host, _, err := splitAddr("--listen", c.Listen)
	if err != nil {
		return nil, err
	}
	if c.Advertise == "" && isWildcard(host) {
		return nil, fmt.Errorf("--listen %s is no address that clients can dial: add --advertise HOST:PORT", c.Listen)
	}
	if c.Advertise != "" {
		if err := checkDialable("--advertise", c.Advertise); err != nil {
			return nil, err
		}
	}
	if c.PeerListen != "" {
		if _, _, err := splitAddr("--peer-listen", c.PeerListen); err != nil {
			return nil, err
		}
	}
	seen := map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(c.Peers)) {
		if err := checkDialable("--peers", c.Peers[id]); err != nil {
			return nil, err
		}
		if seen[c.Peers[id]] {
			return nil, fmt.Errorf("--peers gives %s to two brokers: each needs its own --peer-listen address", c.Peers[id])
		}
		seen[c.Peers[id]] = true
	}
	return meta.ParseStatic(c.Settings)
}

func splitAddr(flag, addr string) (host string, port int32, err error) {
	host, portText, err := net.SplitHostPort(addr)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, fmt.Errorf("%s has %q: write HOST:PORT, such as 127.0.0.1:19092", flag, addr)
	}
	return host, int32(number), nil
}

func checkDialable(flag, addr string) error {
	host, port, err := splitAddr(flag, addr)
	if err == nil && (isWildcard(host) || port == 0) {
		return fmt.Errorf("%s has %s, which cannot be dialled: name a host and a port", flag, addr)
	}
	return err
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
