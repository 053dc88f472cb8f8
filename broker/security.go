package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/weirmq/weir/broker/internal/api"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/peer"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/sock"
)

// security says who may connect. Its zero value lets in anybody who can reach a port.
type security struct {
	clients api.Security
	peers   *peer.TLS
}

// loadSecurity reads the files that the settings name, and refuses a port that would be open by accident.
func loadSecurity(cfg *Config, settings *meta.BrokerConfig, log *slog.Logger) (s security, err error) {
	if err := checkSecurity(cfg, settings); err != nil {
		return s, err
	}
	if files := (auth.TLSFiles{CertFile: settings.CertFile, KeyFile: settings.KeyFile, CAFile: settings.ClientCAFile}); files != (auth.TLSFiles{}) {
		s.clients.TLS, err = auth.ServerTLS(files, log)
		if err != nil {
			return s, fmt.Errorf("ssl.certificate.location, ssl.key.location and ssl.client.ca.location: %w", err)
		}
	}
	if settings.UsersFile != "" {
		users, err := auth.UsersFile(settings.UsersFile, log)
		if err != nil {
			return s, fmt.Errorf("sasl.users.location: %w", err)
		}
		s.clients.Users = users.Credentials
	}
	s.clients.Mechanisms, s.clients.SessionLifetime = settings.Mechanisms, settings.MaxReauth
	if settings.PeerCAFile != "" {
		files := auth.TLSFiles{CertFile: settings.PeerCertFile, KeyFile: settings.PeerKeyFile, CAFile: settings.PeerCAFile}
		s.peers, err = peer.NewTLS(files, settings.PeerName, log)
		if err != nil {
			return s, fmt.Errorf("peer.ssl.certificate.location, peer.ssl.key.location and peer.ssl.ca.location: %w", err)
		}
	}
	if slices.Contains(settings.Mechanisms, auth.Plain) && s.clients.TLS == nil && !isLoopback(cfg.Listen) {
		log.Warn("SASL PLAIN without TLS sends passwords in the clear: set ssl.certificate.location and ssl.key.location")
	}
	if cfg.PeerListen != "" && s.peers == nil && authenticates(settings) {
		log.Warn("clients must authenticate, but whoever reaches --peer-listen is taken for a broker: set the peer.ssl settings")
	}
	return s, nil
}

func authenticates(settings *meta.BrokerConfig) bool {
	return len(settings.Mechanisms) > 0 || settings.ClientCAFile != ""
}

func checkSecurity(cfg *Config, settings *meta.BrokerConfig) error {
	peerFiles := []string{settings.PeerCertFile, settings.PeerKeyFile, settings.PeerCAFile}
	peerTLS := strings.Join(peerFiles, "") != ""
	switch {
	case peerTLS && slices.Contains(peerFiles, ""):
		return errors.New("peer.ssl.certificate.location, peer.ssl.key.location and peer.ssl.ca.location go together: set all three")
	case peerTLS && cfg.PeerListen == "":
		return errors.New("the peer.ssl settings need --peer-listen: a broker that stands alone has no peers")
	case peerTLS && settings.PeerName == "":
		return errors.New("peer.ssl.name is empty: give the DNS name that every broker's certificate bears")
	case len(settings.Mechanisms) == 0 && (settings.UsersFile != "" || settings.MaxReauth > 0):
		return errors.New("sasl.users.location and connections.max.reauth.ms need sasl.enabled.mechanisms")
	case !settings.ACLs && (len(settings.SuperUsers) > 0 || settings.AllowIfNoACL):
		return errors.New("super.users and allow.everyone.if.no.acl.found need acl.enable=true")
	case settings.AllowUnauthenticated:
		return nil
	case !isLoopback(cfg.Listen) && !authenticates(settings):
		return fmt.Errorf("--listen %s would let anyone on the network read and change everything: "+
			"set sasl.enabled.mechanisms or ssl.client.ca.location, or accept that with --set allow.unauthenticated=true", cfg.Listen)
	case cfg.PeerListen != "" && !isLoopback(cfg.PeerListen) && !peerTLS:
		return fmt.Errorf("--peer-listen %s would let anyone on the network act as a broker: "+
			"set peer.ssl.certificate.location, peer.ssl.key.location and peer.ssl.ca.location, or accept that with --set allow.unauthenticated=true", cfg.PeerListen)
	}
	return nil
}

// isLoopback relies on addr having been checked.
func isLoopback(addr string) bool {
	host, _, _ := splitAddr("", addr)
	return sock.IsLoopback(host)
}
