package redis

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/store"
)

const dialTimeout = 2 * time.Second

// server is the way to the primary that holds a namespace, whatever the topology.
type server struct {
	name    string // for messages: no credentials
	options *goredis.UniversalOptions

	sentinels []*goredis.SentinelClient
	watched   atomic.Pointer[candidates] // the sentinels' last word

	mu   sync.Mutex
	pool *pool
	open map[*pool]bool // the present one, and those that exchanges still use
}

// silenceClient stops go-redis writing unstructured lines to standard error. What matters comes back as errors.
var silenceClient = sync.OnceFunc(logging.Disable)

func newServer(cfg *Server, log *slog.Logger) (*server, error) {
	silenceClient()
	password, err := passwordSource(cfg.Password, cfg.PasswordFile, log)
	if err != nil {
		return nil, err
	}
	sentinelPassword, err := passwordSource("", cfg.SentinelPasswordFile, log)
	if err != nil {
		return nil, err
	}
	secure, err := auth.NewClientTLS(auth.TLSFiles{CAFile: cfg.CAFile, CertFile: cfg.CertFile, KeyFile: cfg.KeyFile}, cfg.ServerName, log)
	if err != nil {
		return nil, err
	}
	options := &goredis.UniversalOptions{
		Addrs: cfg.Addrs, MasterName: cfg.SentinelMaster, IsClusterMode: cfg.Cluster, DB: cfg.DB,
		SentinelPassword:    sentinelPassword(),
		CredentialsProvider: func() (string, string) { return cfg.Username, password() },
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil || !cfg.TLS {
				return conn, err
			}
			return secure.Secure(ctx, conn, addr)
		},
		// Only this package can tell whether a command may be sent again.
		MaxRetries: -1, DialerRetries: 1, DialTimeout: dialTimeout,
		// Each exchange has a deadline that follows its size.
		ReadTimeout: -1, WriteTimeout: -1, ContextTimeoutEnabled: true,
		Protocol: 2, DisableIdentity: true, PoolSize: 16,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	first := &pool{client: goredis.NewUniversalClient(options)}
	s := &server{name: strings.Join(cfg.Addrs, ","), options: options, pool: first, open: map[*pool]bool{first: true}}
	if cfg.SentinelMaster != "" {
		for _, addr := range cfg.Addrs {
			sentinel := options.Simple()
			sentinel.Addr, sentinel.DB, sentinel.CredentialsProvider, sentinel.Password = addr, 0, nil, options.SentinelPassword
			s.sentinels = append(s.sentinels, goredis.NewSentinelClient(sentinel))
		}
	}
	return s, nil
}

func passwordSource(given string, file string, log *slog.Logger) (func() string, error) {
	if file == "" {
		return func() string { return given }, nil
	}
	return auth.Secret(file, log)
}

// exchange runs f against the primary that holds key. Commands that f pipelines share a connection, as WAITAOF needs.
func (s *server) exchange(caller context.Context, key string, timeout time.Duration, f func(context.Context, *goredis.Client) error) error {
	ctx, cancel := context.WithTimeout(caller, timeout)
	defer cancel()
	p := s.borrow()
	defer s.giveBack(p)
	cluster, clustered := p.client.(*goredis.ClusterClient)
	if !clustered {
		err := f(ctx, p.client.(*goredis.Client))
		if err != nil && caller.Err() == nil && (!isRedisError(err) || goredis.IsReadOnlyError(err)) {
			s.redial(p)
		}
		return s.explain(err)
	}
	primary, err := cluster.MasterForKey(ctx, key)
	if err == nil {
		err = f(ctx, primary)
	}
	if err != nil {
		cluster.ReloadState(ctx) // the slot may have moved
	}
	return s.explain(err)
}

// explain names the server, and marks what only an operator can mend.
func (s *server) explain(err error) error {
	remedy := ""
	switch {
	case err == nil:
		return nil
	case goredis.HasErrorPrefix(err, "WEIRFORMAT"):
		version := strings.TrimPrefix(err.Error(), "WEIRFORMAT ")
		return fmt.Errorf("the namespace in redis at %s has format %s: it %w", s.name, version, store.ErrNewerFormat)
	case goredis.HasErrorPrefix(err, "MOVED ") && !s.options.IsClusterMode: // a start goes on, since the slot may come back
		return fmt.Errorf("redis at %s: %w; it is a node of a Cluster, so write store.redis as redis+cluster://", s.name, err)
	case goredis.IsAuthError(err), goredis.HasErrorPrefix(err, "AUTH"):
		remedy = "check the user and password in store.redis"
	case goredis.IsPermissionError(err):
		remedy = "allow its user the keys weir:* and the commands in docs/run/redis.md"
	case auth.Refused(err):
		remedy = "check the certificates in store.redis.tls"
	default:
		return fmt.Errorf("redis at %s: %w", s.name, err)
	}
	return fmt.Errorf("redis at %s %w: %w; %s", s.name, ErrUnsuitable, err, remedy)
}

// isRedisError reports whether err is Redis's own response, as opposed to a lost connection.
func isRedisError(err error) bool {
	var reply goredis.Error
	return errors.As(err, &reply) || errors.Is(err, store.ErrNewerFormat)
}
