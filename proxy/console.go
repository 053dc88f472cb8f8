package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/proxy/internal/admin"
	"github.com/weirmq/weir/proxy/internal/fleet"
)

// The defaults of ConsoleOptions.
const (
	DefaultConsoleListen  = "127.0.0.1:9646"
	DefaultConsoleTimeout = time.Second
)

// ConsoleOptions configure the console of a fleet. They are the flags of weir console, by which errors call them.
// Only Sidecars is required.
type ConsoleOptions struct {
	// Sidecars are admin addresses: host:port, an http or https URL, or dns:NAME:PORT.
	Sidecars []string
	// SidecarTLS, if set, makes an address without a scheme mean https.
	SidecarTLS *config.UpstreamTLS
	// SidecarTokenFile has a token that goes to the sidecars instead of each caller's own.
	SidecarTokenFile string
	// Timeout is how long a page waits for a sidecar.
	Timeout time.Duration

	Listen string
	// Access guards the console itself. Without a token it must be on loopback.
	Access config.AdminAccess
	Logger *slog.Logger
}

// Console is a running console of a fleet.
type Console struct {
	listener net.Listener
	server   *admin.Server
	fleet    *fleet.Fleet
}

// accessFlags spells the keys of proxy.yaml, which the guard's errors name, as flags.
var accessFlags = strings.NewReplacer("admin.users_file", "--users-file", "admin.read_token_file", "--read-token-file",
	"admin.operator_token_file", "--operator-token-file", "admin.tls", "--tls-cert-file")

// StartConsole returns once the console serves. It waits for no sidecar. Wrong options give a [*ConfigError].
func StartConsole(options ConsoleOptions) (*Console, error) {
	log := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.Listen = cmp.Or(options.Listen, DefaultConsoleListen)
	if err := options.check(); err != nil {
		return nil, &ConfigError{err}
	}
	addresses, token, err := options.reachSidecars(log)
	if err != nil {
		return nil, &ConfigError{err}
	}
	c := &Console{fleet: fleet.Start(fleet.Options{Addresses: addresses, Timeout: cmp.Or(options.Timeout, DefaultConsoleTimeout), Logger: log})}
	c.server, err = admin.NewFleet(admin.FleetOptions{Access: options.Access, Fleet: c.fleet, SidecarToken: token, Logger: log})
	if err != nil {
		c.fleet.Close()
		return nil, &ConfigError{errors.New(accessFlags.Replace(err.Error()))}
	}
	c.listener, err = net.Listen("tcp", options.Listen)
	if err != nil {
		c.fleet.Close()
		return nil, fmt.Errorf("--listen: %w", err)
	}
	go func() {
		if err := c.server.Serve(c.listener); err != nil {
			log.Error("no longer serving HTTP", "address", c.Addr(), "error", err)
		}
	}()
	return c, nil
}

func (o *ConsoleOptions) check() error {
	const remedy = "give --users-file, --operator-token-file or --read-token-file"
	guarded := o.Access.UsersFile != "" || o.Access.OperatorTokenFile != "" || o.Access.ReadTokenFile != ""
	host, _, err := net.SplitHostPort(o.Listen)
	switch {
	case len(o.Sidecars) == 0:
		return errors.New("--admin must name the sidecars, such as dns:weir-sidecars.shop.svc:9644")
	case err != nil:
		return fmt.Errorf("--listen %.100q is not host:port", o.Listen)
	case !guarded && !sock.IsLoopback(host):
		return fmt.Errorf("--listen %s would let anyone on the network reach the sidecars' records; %s", o.Listen, remedy)
	case !guarded && o.SidecarTokenFile != "":
		return errors.New("--sidecar-token-file would give its rights to anyone who reaches the console; " + remedy)
	case o.Timeout < 0:
		return errors.New("--timeout must be positive")
	}
	return nil
}

// reachSidecars returns a nil token if each caller's own is to be used.
func (o *ConsoleOptions) reachSidecars(log *slog.Logger) (addresses *httpapi.Fleet, token func() string, err error) {
	var client httpapi.ClientOptions
	if files := o.SidecarTLS; files != nil {
		secure, err := auth.NewClientTLS(auth.TLSFiles{CAFile: files.CAFile, CertFile: files.CertFile, KeyFile: files.KeyFile}, files.ServerName, log)
		if err != nil {
			return nil, nil, fmt.Errorf("TLS to the sidecars: %w", err)
		}
		client.TLS = secure.Config
	}
	if o.SidecarTokenFile != "" {
		secret, err := auth.Secret(o.SidecarTokenFile, log)
		if err != nil {
			return nil, nil, fmt.Errorf("--sidecar-token-file: %w", err)
		}
		token = func() string { return strings.TrimSpace(secret()) }
	}
	addresses, err = httpapi.NewFleet(o.Sidecars, client)
	if err != nil {
		return nil, nil, fmt.Errorf("--admin: %w", err)
	}
	return addresses, token, nil
}

// Addr is where the console listens.
func (c *Console) Addr() string { return c.listener.Addr().String() }

// Close interrupts the replays and purges that are running, and stops serving.
func (c *Console) Close() {
	c.server.Close()
	c.fleet.Close()
}
