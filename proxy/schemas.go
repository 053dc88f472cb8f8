package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/policy"
)

// CheckSchemas refuses a policy that needs a registry where there is none.
func CheckSchemas(cfg *config.Config, set *policy.Set) error {
	rule := set.FirstRule(func(r *policy.Rule) bool { return r.Records.Schema.Any() })
	if rule == nil || cfg.SchemaRegistry != nil {
		return nil
	}
	return fmt.Errorf("%s: this rule has records.schema, and there is no registry to ask; add schema_registry: {url: URL} to proxy.yaml", rule.Source())
}

// CheckRegistry reads the credentials for the schema registry, and returns how to reach it. It leaves the data folder as it is.
// The configuration must have a registry.
func CheckRegistry(cfg *config.Config) (schema.Options, error) {
	options, err := registryOptions(cfg, slog.New(slog.DiscardHandler))
	options.ReadOnly = true
	return options, err
}

// openSchemas leaves s.schemas nil if there is no registry. Only the owner of the data folder remembers schemas there.
func (s *Sidecar) openSchemas(ownsFolder bool) error {
	if s.cfg.SchemaRegistry == nil {
		return nil
	}
	options, err := registryOptions(s.cfg, s.log)
	if err != nil {
		return &ConfigError{err}
	}
	if s.cfg.SchemaRegistry.Exposed() {
		s.log.Warn("the password or token goes to the schema registry without encryption; use an https URL")
	}
	options.ReadOnly, options.Metrics = !ownsFolder, s.registry
	s.schemas, err = schema.Open(options)
	s.atEnd(s.schemas.Close)
	return err
}

func registryOptions(cfg *config.Config, log *slog.Logger) (schema.Options, error) {
	r := cfg.SchemaRegistry
	options := schema.Options{URL: r.URL, Dir: filepath.Join(cfg.DataDir, "schemas"), Logger: log}
	if t := r.TLS; t != nil {
		secure, err := auth.NewClientTLS(auth.TLSFiles{CertFile: t.CertFile, KeyFile: t.KeyFile, CAFile: t.CAFile}, t.ServerName, log)
		if err != nil {
			return options, fmt.Errorf("schema_registry.tls: %w", err)
		}
		options.TLS = func() *tls.Config { return secure.Config("") }
	}
	if r.Username != "" {
		password, err := auth.Secret(r.PasswordFile, log)
		if err != nil {
			return options, fmt.Errorf("schema_registry.password_file: %w", err)
		}
		options.Authorize = func(request *http.Request) error {
			request.SetBasicAuth(r.Username, password())
			return nil
		}
	}
	if r.OAuth != nil {
		tokens, err := (*auth.OAuthClient)(r.OAuth).Tokens(log)
		if err != nil {
			return options, fmt.Errorf("schema_registry.oauth: %w", err)
		}
		options.Authorize = withBearer(r, tokens)
	}
	return options, nil
}

func withBearer(r *config.SchemaRegistry, tokens func(context.Context) (string, error)) func(*http.Request) error {
	return func(request *http.Request) error {
		token, err := tokens(request.Context())
		request.Header.Set("Authorization", "Bearer "+token)
		if r.LogicalCluster != "" {
			request.Header.Set("Target-Sr-Cluster", r.LogicalCluster)
		}
		if r.IdentityPool != "" {
			request.Header.Set("Confluent-Identity-Pool-Id", r.IdentityPool)
		}
		return err
	}
}
