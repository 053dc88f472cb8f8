package config

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/weirmq/weir/internal/yamlfile"
)

// Config is a sidecar's configuration. Paths in it are already resolved against the file's folder.
type Config struct {
	Listen        string
	BrokerPorts   PortRange
	Admin         string
	AdminAccess   AdminAccess
	Metrics       string // "": no separate listener
	ShutdownGrace time.Duration
	DataDir       string
	Policies      string // "": none
	Team          string // "": teams are chosen by their match
	Service       string // "": the team, or else the Redis namespace
	Upstream      Upstream
	Store         Store

	SchemaRegistry *SchemaRegistry // nil: none

	Advertise            string      // the host that clients are told; "": the one they reached
	TLS                  *TLS        // nil: clients speak plaintext
	SASL                 *ServerSASL // nil: clients do not authenticate
	AllowUnauthenticated bool
	Limits               Limits

	places yamlfile.Places
}

// Upstream is the cluster that the sidecar writes to.
type Upstream struct {
	Brokers   []string
	ClusterID string        // "": the first one seen, remembered
	TLS       *UpstreamTLS  // nil: plaintext
	SASL      *UpstreamSASL // nil: none
	// Credentials are by principal.
	Credentials map[string]UpstreamSASL
	// SharedCredential says that several principals are meant to act under the sidecar's credential.
	SharedCredential bool
	Standby          *Standby // nil: none
}

// PortRange is an inclusive range of ports. The zero value means any free ports.
type PortRange struct {
	First, Last uint16
}

func (r PortRange) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }

// Secret is text that prints, logs and marshals as a placeholder. Convert it to a string to use it.
type Secret string

const redacted = "[redacted]"

func (Secret) String() string { return redacted }

// GoString hides the secret from %#v.
func (Secret) GoString() string { return redacted }

// LogValue hides the secret from log/slog.
func (Secret) LogValue() slog.Value { return slog.StringValue(redacted) }

// MarshalText hides the secret from encoders.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// Default returns the configuration of an empty file in the working folder.
func Default() *Config {
	return &Config{
		Listen:        "127.0.0.1:9092",
		Admin:         "127.0.0.1:9644",
		ShutdownGrace: 20 * time.Second,
		DataDir:       filepath.Join("data", "sidecar"),
		Store:         Store{Namespace: "default", MaxBytes: 10 << 30, ReplayedRetention: 24 * time.Hour},
		Limits:        Limits{Connections: 4096, BufferedBytes: 24 << 20, HandshakeTimeout: 10 * time.Second, IdleTimeout: 10 * time.Minute},
	}
}

// Load reads a proxy.yaml. The error lists every problem, one a line.
func Load(path string) (*Config, error) { return load(path, true) }

// LoadWithoutUpstream is Load for a caller that brings its own brokers: upstream.brokers may be left out.
func LoadWithoutUpstream(path string) (*Config, error) { return load(path, false) }

func load(path string, needsBrokers bool) (*Config, error) {
	doc, problems := yamlfile.Open(path)
	if doc == nil {
		return nil, problems
	}
	c := Default()
	c.DataDir = filepath.Join(filepath.Dir(path), c.DataDir)
	opts := yamlfile.Options{Env: os.LookupEnv, EmptyIsUnset: true}
	problems = append(problems, doc.Decode(c.keys(needsBrokers).Located(&c.places), opts)...)
	c.check(&problems)
	if problems.Failed() {
		return nil, problems.Sorted()
	}
	return c, nil
}

// Schema returns the JSON Schema of proxy.yaml.
func Schema() ([]byte, error) {
	return yamlfile.JSONSchema(Default().keys(true), "Weir sidecar configuration (proxy.yaml)", true)
}
