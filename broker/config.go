package broker

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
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
	// Settings holds broker settings under Kafka's names.
	Settings map[string]string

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
