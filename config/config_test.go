package config

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const minimal = "upstream: {brokers: [127.0.0.1:19092]}\n"

// read loads text as if it were ./proxy.yaml.
func read(t *testing.T, text string) (*Config, string) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("proxy.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := Load("proxy.yaml")
	if err != nil {
		return nil, err.Error()
	}
	return c, ""
}

func TestDefaults(t *testing.T) {
	got, problems := read(t, minimal+"team:\nmetrics: ''\nstore:\n")
	if problems != "" {
		t.Fatal(problems)
	}
	want := Default()
	want.Upstream.Brokers, want.places = []string{"127.0.0.1:19092"}, got.places
	if !reflect.DeepEqual(got, want) || got.places.Has("listen") || !got.places.Has("upstream.brokers") {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

const asClient = "upstream: {brokers: b:1, sasl: {mechanism: plain, as_client: true}}\n"

// Sections that the rows below start from, in which KEY stands for the key under test.
var sections = map[string]string{
	"":                    minimal + "policies: p\nKEY",
	"upstream":            "upstream: {<<: {brokers: 'b:1'}, KEY}",
	"admin":               minimal + "admin: {KEY}",
	"admin.tls":           minimal + "admin: {tls: {<<: {cert_file: c, key_file: k}, KEY}}",
	"tls":                 minimal + "tls: {<<: {cert_file: c, key_file: k}, KEY}",
	"sasl":                minimal + "sasl: {<<: {users_file: u}, KEY}",
	"limits":              minimal + "limits: {KEY}",
	"schema_registry":     minimal + "schema_registry: {<<: {url: 'https://r', username: u, password_file: p}, KEY}",
	"upstream.standby":    "upstream: {brokers: b:1, standby: {brokers: s:1, KEY}}",
	"upstream.tls":        "upstream: {brokers: b:1, tls: {<<: {cert_file: c, key_file: k}, KEY}}",
	"upstream.sasl":       "upstream: {brokers: b:1, sasl: {<<: {mechanism: plain, username: u, password_file: p}, KEY}}",
	"upstream.sasl.oauth": "upstream: {brokers: b:1, sasl: {mechanism: oauthbearer, oauth: {<<: {token_url: 'https://example.com', client_id: i, client_secret_file: s}, KEY}}}",
	"store":               minimal + "store: {KEY}",
	"store.redis":         minimal + "store: {redis: {<<: {url: 'redis+sentinel://s/main'}, KEY}}",
	"store.redis.tls":     minimal + "store: {redis: {url: 'rediss://r', tls: {<<: {cert_file: c, key_file: k}, KEY}}}",

	"sasl.oauth":             asClient + "sasl: {oauth: {<<: {issuer: 'https://example.com', jwks_url: 'https://example.com/keys'}, KEY}}",
	"upstream.sasl.aws":      "upstream: {brokers: b:1, sasl: {mechanism: aws_msk_iam, aws: {KEY}}}",
	"upstream.sasl.kerberos": "upstream: {brokers: b:1, sasl: {mechanism: gssapi, kerberos: {<<: {principal: p, keytab_file: k}, KEY}}}",
}

type keyCase struct {
	good      string
	field     func(*Config) any
	want      any
	bad, says string
}

func pathKey(field func(*Config) string) keyCase {
	return keyCase{"sub/../file", func(c *Config) any { return field(c) }, "file", "[a, b]", "expected a single value"}
}

func textKey(field func(*Config) string) keyCase {
	return keyCase{"name", func(c *Config) any { return field(c) }, "name", "{a: b}", "expected a single value"}
}

func registryOAuthKey(field func(*Config) string) keyCase {
	c := textKey(field)
	c.good += ", username: '', password_file: '', oauth: {token_url: 'https://example.com', client_id: i, client_secret_file: s}"
	return c
}

var keyCases = map[string]keyCase{
	"listen":                {"'[::1]:1'", func(c *Config) any { return c.Listen }, "[::1]:1", "9092", "is not host:port"},
	"broker_ports":          {"9100 - 9199", func(c *Config) any { return c.BrokerPorts }, PortRange{9100, 9199}, "9199-9100", "lower one first"},
	"metrics":               {":9645", func(c *Config) any { return c.Metrics }, ":9645", "http://a:1", "is a URL"},
	"shutdown_grace":        {"0", func(c *Config) any { return c.ShutdownGrace }, time.Duration(0), "20", "has no unit"},
	"data_dir":              pathKey(func(c *Config) string { return c.DataDir }),
	"team":                  {"payments", func(c *Config) any { return c.Team }, "payments", "a b", "is not a name"},
	"service":               {"checkout", func(c *Config) any { return c.Service }, "checkout", "a b", "is not a name"},
	"advertise":             {"node-1", func(c *Config) any { return c.Advertise }, "node-1", "0.0.0.0", "that others can reach"},
	"allow_unauthenticated": {"true", func(c *Config) any { return c.AllowUnauthenticated }, true, "sure", "neither true nor false"},

	"upstream.brokers":    {"['a:1, b:2', PLAINTEXT://c:3]", func(c *Config) any { return c.Upstream.Brokers }, []string{"a:1", "b:2", "c:3"}, "[kafka]", "is not host:port"},
	"upstream.cluster_id": {"-L6g3nShT_e", func(c *Config) any { return c.Upstream.ClusterID }, "-L6g3nShT_e", "[a, b]", "expected a single value"},

	"admin.listen":              {"localhost:1", func(c *Config) any { return c.Admin }, "localhost:1", "a:65536", "needs a port"},
	"admin.users_file":          pathKey(func(c *Config) string { return c.AdminAccess.UsersFile }),
	"admin.operator_token_file": pathKey(func(c *Config) string { return c.AdminAccess.OperatorTokenFile }),
	"admin.read_token_file":     pathKey(func(c *Config) string { return c.AdminAccess.ReadTokenFile }),
	"admin.tls.cert_file":       pathKey(func(c *Config) string { return c.AdminAccess.TLS.CertFile }),
	"admin.tls.key_file":        pathKey(func(c *Config) string { return c.AdminAccess.TLS.KeyFile }),
	"admin.tls.client_ca_file":  pathKey(func(c *Config) string { return c.AdminAccess.TLS.ClientCAFile }),

	"tls.cert_file":      pathKey(func(c *Config) string { return c.TLS.CertFile }),
	"tls.key_file":       pathKey(func(c *Config) string { return c.TLS.KeyFile }),
	"tls.client_ca_file": pathKey(func(c *Config) string { return c.TLS.ClientCAFile }),
	"sasl.users_file":    pathKey(func(c *Config) string { return c.SASL.UsersFile }),
	"sasl.mechanisms":    {"scram_sha_512", func(c *Config) any { return c.SASL.Mechanisms }, []string{"SCRAM-SHA-512"}, "[GSSAPI]", "is not one of"},

	"limits.connections":       {"7", func(c *Config) any { return c.Limits.Connections }, 7, "0", "out of range"},
	"limits.buffered_bytes":    {"2 MiB", func(c *Config) any { return c.Limits.BufferedBytes }, int64(2 << 20), "1kB", "out of range"},
	"limits.handshake_timeout": {"1s", func(c *Config) any { return c.Limits.HandshakeTimeout }, time.Second, "1", "has no unit"},
	"limits.idle_timeout":      {"1d", func(c *Config) any { return c.Limits.IdleTimeout }, 24 * time.Hour, "never", "is not a duration"},

	"upstream.tls.ca_file":        pathKey(func(c *Config) string { return c.Upstream.TLS.CAFile }),
	"upstream.tls.cert_file":      pathKey(func(c *Config) string { return c.Upstream.TLS.CertFile }),
	"upstream.tls.key_file":       pathKey(func(c *Config) string { return c.Upstream.TLS.KeyFile }),
	"upstream.tls.server_name":    textKey(func(c *Config) string { return c.Upstream.TLS.ServerName }),
	"upstream.sasl.mechanism":     {"scram-sha-256", func(c *Config) any { return c.Upstream.SASL.Mechanism }, "SCRAM-SHA-256", "SCRAM-256", "did you mean"},
	"upstream.sasl.username":      textKey(func(c *Config) string { return c.Upstream.SASL.Username }),
	"upstream.sasl.password_file": pathKey(func(c *Config) string { return c.Upstream.SASL.PasswordFile }),
	"upstream.sasl.password": {"007, password_file: ''", func(c *Config) any { return c.Upstream.SASL.Password }, Secret("007"),
		"[hunter2]", "expected a single value"},
	"upstream.sasl.token_file": {"t, mechanism: oauthbearer, username: '', password_file: ''", func(c *Config) any { return c.Upstream.SASL.TokenFile }, "t",
		"[t]", "expected a single value"},
	"upstream.sasl.oauth.token_url": {"'https://example.com/t'", func(c *Config) any { return c.Upstream.SASL.OAuth.TokenURL }, "https://example.com/t",
		"'http://example.com/hunter2'", "is not an https URL"},
	"upstream.sasl.oauth.client_id":          textKey(func(c *Config) string { return c.Upstream.SASL.OAuth.ClientID }),
	"upstream.sasl.oauth.client_secret_file": pathKey(func(c *Config) string { return c.Upstream.SASL.OAuth.ClientSecretFile }),
	"upstream.sasl.oauth.scopes":             textKey(func(c *Config) string { return c.Upstream.SASL.OAuth.Scopes[0] }),
	"upstream.sasl.oauth.ca_file":            pathKey(func(c *Config) string { return c.Upstream.SASL.OAuth.CAFile }),

	"sasl.oauth.issuer":             textKey(func(c *Config) string { return c.SASL.OAuth.Issuer }),
	"sasl.oauth.jwks_url":           {"'http://[::1]/k'", func(c *Config) any { return c.SASL.OAuth.KeysURL }, "http://[::1]/k", "'http://example.com'", "replace the keys"},
	"sasl.oauth.ca_file":            pathKey(func(c *Config) string { return c.SASL.OAuth.CAFile }),
	"sasl.oauth.principal_claim":    textKey(func(c *Config) string { return c.SASL.OAuth.PrincipalClaim }),
	"upstream.sasl.as_client":       {"true", func(c *Config) any { return c.Upstream.AsClient() }, true, "sure", "neither true nor false"},
	"upstream.standby.same_offsets": {"true", func(c *Config) any { return c.Upstream.Standby.SameOffsets }, true, "sure", "neither true nor false"},
	"upstream.shared_credential":    {"true", func(c *Config) any { return c.Upstream.SharedCredential }, true, "sure", "neither true nor false"},
	"upstream.credentials": {"{a.b: {mechanism: plain, username: u, password: p}}, sasl: {mechanism: plain, as_client: true}",
		func(c *Config) any { return c.Upstream.Credentials["a.b"].Username }, "u", "[a]", "expected names with values"},

	"upstream.sasl.oauth.audience": textKey(func(c *Config) string { return c.Upstream.SASL.OAuth.Audience }),
	"upstream.sasl.extensions": {"{logicalCluster: lkc-1, n: 07}, token_file: t, mechanism: oauthbearer, username: '', password_file: ''",
		func(c *Config) any { return c.Upstream.SASL.Extensions }, map[string]string{"logicalCluster": "lkc-1", "n": "07"},
		"{extension_logicalCluster: lkc-1}", "letters alone"},
	"upstream.sasl.aws.profile":           textKey(func(c *Config) string { return c.Upstream.SASL.AWS.Profile }),
	"upstream.sasl.aws.role_arn":          textKey(func(c *Config) string { return c.Upstream.SASL.AWS.RoleARN }),
	"upstream.sasl.kerberos.principal":    textKey(func(c *Config) string { return c.Upstream.SASL.Kerberos.Principal }),
	"upstream.sasl.kerberos.keytab_file":  pathKey(func(c *Config) string { return c.Upstream.SASL.Kerberos.KeytabFile }),
	"upstream.sasl.kerberos.config_file":  pathKey(func(c *Config) string { return c.Upstream.SASL.Kerberos.ConfigFile }),
	"upstream.sasl.kerberos.service_name": textKey(func(c *Config) string { return c.Upstream.SASL.Kerberos.ServiceName }),

	"store.namespace":  {"checkout", func(c *Config) any { return c.Store.Namespace }, "checkout", "'a}b'", "is not a name"},
	"store.max_bytes":  {"1GB", func(c *Config) any { return c.Store.MaxBytes }, int64(1e9), "10", "out of range"},
	"store.persistent": {"yes", func(c *Config) any { return c.Store.Persistent }, true, "1", "neither true nor false"},
	"store.key_file":   pathKey(func(c *Config) string { return c.Store.KeyFile }),

	"store.replayed_retention": {"2d", func(c *Config) any { return c.Store.ReplayedRetention }, 48 * time.Hour, "2", "has no unit"},

	"store.redis.url": {"'redis://r'", func(c *Config) any { return c.Store.Redis.Addrs }, []string{"r:6379"}, "'http://:hunter2@r'", "is not a Redis URL"},

	"store.redis.username":               textKey(func(c *Config) string { return c.Store.Redis.Username }),
	"store.redis.password_file":          pathKey(func(c *Config) string { return c.Store.Redis.PasswordFile }),
	"store.redis.sentinel_password_file": pathKey(func(c *Config) string { return c.Store.Redis.SentinelPasswordFile }),
	"store.redis.tls.ca_file":            pathKey(func(c *Config) string { return c.Store.Redis.CAFile }),
	"store.redis.tls.cert_file":          pathKey(func(c *Config) string { return c.Store.Redis.CertFile }),
	"store.redis.tls.key_file":           pathKey(func(c *Config) string { return c.Store.Redis.KeyFile }),
	"store.redis.tls.server_name":        textKey(func(c *Config) string { return c.Store.Redis.ServerName }),
	"store.redis.lease":                  {"3s", func(c *Config) any { return c.Store.Redis.Lease }, 3 * time.Second, "1ms", "out of range"},
	"store.redis.replicas":               {"0", func(c *Config) any { return c.Store.Redis.Replicas }, 0, "-1", "out of range"},
	"store.redis.allow_volatile":         {"true", func(c *Config) any { return c.Store.Redis.AllowVolatile }, true, "maybe", "neither true nor false"},

	"schema_registry.url":           {"http://r:8081/", func(c *Config) any { return c.SchemaRegistry.URL }, "http://r:8081", "https://u:hunter2@r", "holds a user's name"},
	"schema_registry.username":      textKey(func(c *Config) string { return c.SchemaRegistry.Username }),
	"schema_registry.password_file": pathKey(func(c *Config) string { return c.SchemaRegistry.PasswordFile }),

	"schema_registry.logical_cluster": registryOAuthKey(func(c *Config) string { return c.SchemaRegistry.LogicalCluster }),
	"schema_registry.identity_pool":   registryOAuthKey(func(c *Config) string { return c.SchemaRegistry.IdentityPool }),

	"policies": pathKey(func(c *Config) string { return c.Policies }),
}

func manual(t *testing.T) (text string) {
	for _, page := range []string{"look-up/config", "run/redis"} {
		data, err := os.ReadFile("../docs/" + page + ".md")
		if err != nil {
			t.Fatal(err)
		}
		text += string(data)
	}
	return text
}

func TestEveryKey(t *testing.T) {
	described := manual(t)
	Default().keys(true).Walk(func(key, _ string) {
		if rest, ok := strings.CutPrefix(key, "upstream.standby."); ok && rest != "same_offsets" { // these are the primary's keys again
			key = "upstream." + rest
		}
		for section, same := range map[string]string{"schema_registry.tls.": "upstream.tls.", "schema_registry.oauth.": "upstream.sasl.oauth."} {
			key = strings.Replace(key, section, same, 1)
		}
		if !strings.Contains(described, "`"+key+"`") {
			t.Errorf("describe %s in docs/look-up/config.md", key)
		}
		if _, listed := keyCases[key]; !listed {
			t.Errorf("add a good and a bad value for %s to keyCases", key)
		}
	})
	for key, c := range keyCases {
		t.Run(key, func(t *testing.T) {
			dot := strings.LastIndexByte(key, '.')
			file := func(value string) string {
				section := strings.Replace(sections[key[:max(dot, 0)]], "policies: p", "<<: {policies: p}", 1)
				return strings.Replace(section, "KEY", key[dot+1:]+": "+value, 1)
			}
			if cfg, problems := read(t, file(c.good)); problems != "" {
				t.Error(problems)
			} else if got := c.field(cfg); !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %#v, want %#v", got, c.want)
			}
			if _, got := read(t, file(c.bad)); !strings.Contains(got, " "+key+": ") || !strings.Contains(got, c.says) || strings.Contains(got, "hunter2") {
				t.Errorf("%s gave %q, want %q", c.bad, got, c.says)
			}
		})
	}
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "proxy.yaml:1:1: upstream.brokers is required",
		"upstream: {brokers: []}":           "the list is empty",
		"brokers: [a:1]":                    `unknown key "brokers"; did you mean to put it under "upstream"?`,
		minimal + "lisen: a:1":              `proxy.yaml:2:1: unknown key "lisen"; did you mean "listen"?`,
		minimal + "listen: 0.0.0.0:9092":    "allow_unauthenticated",
		minimal + "metrics: 0.0.0.0:9644":   "admin and metrics both use port 9644",
		minimal + "broker_ports: 9000-9100": "includes port 9092, which listen uses",
		minimal + "team: a":                 "there are no policies",
		minimal + "tls:":                    "tls is empty",
		minimal + "store: {redis: ''}":      "redis is empty",

		minimal + "store: {redis: {url: 'redis://r', tls: {ca_file: c}}}":  "start the URL with rediss",
		minimal + "store: {redis: {url: 'redis://p@r', password_file: p}}": "keep one",

		minimal + "schema_registry: {url: 'https://r', identity_pool: p}": "set oauth, or remove them",

		minimal + "sasl: {mechanisms: plain}":                      "users_file is missing",
		minimal + "sasl: {users_file: u, mechanisms: oauthbearer}": "takes upstream.sasl.as_client",
		asClient + "sasl: {mechanisms: scram-sha-512}":             "must be in sasl.users_file",
		asClient + "sasl: {oauth: {issuer: corp}}":                 "set jwks_url",
		asClient + "sasl: {oauth: {jwks_url: 'https://a'}}":        "set issuer",

		"upstream: {brokers: b:1, sasl: {mechanism: plain, as_client: true, username: u}}":             "PLAIN takes username and either",
		"upstream: {brokers: b:1, sasl: {mechanism: plain, as_client: true}, shared_credential: true}": "remove one or the other",
		"upstream: {brokers: b:1, credentials: {a: {mechanism: plain, username: u, password: p}}}":     "no client has a principal",
		"upstream: {brokers: b:1, credentials: {a: {mechanism: plain}}}":                               "upstream.credentials.a: PLAIN takes",
		"upstream: {brokers: b:1, credentials: {a: {mechanism: plain, as_client: true}}}":              "unknown key",

		"upstream: {brokers: b:1, sasl: {mechanism: gssapi}}":                              "GSSAPI takes kerberos",
		"upstream: {brokers: b:1, sasl: {mechanism: aws_msk_iam, username: u}}":            "from the AWS SDK's chain",
		"upstream: {brokers: b:1, sasl: {mechanism: aws_msk_iam, extensions: {a: b}}}":     "for OAUTHBEARER alone",
		"upstream: {brokers: b:1, sasl: {mechanism: oauthbearer, token_file: t, aws: {}}}": "for AWS_MSK_IAM alone",
		"upstream: {brokers: b:1, sasl: {mechanism: oauthbearer, extensions: {pool:one}}}": "put a space after its colon",
	} {
		if _, got := read(t, text); !strings.Contains(got, want) {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestPathsAreRelativeToTheFile(t *testing.T) {
	c, err := Load("../proxy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if c.Policies != filepath.FromSlash("../deploy/policies") || c.DataDir != filepath.FromSlash("../data/sidecar") {
		t.Errorf("got %s and %s", c.Policies, c.DataDir)
	}
}

func TestVariablesAreReadAndSecretsStayHidden(t *testing.T) {
	t.Setenv("BROKERS", "a:1,b:2")
	t.Setenv("PASSWORD", "hunter2")
	c, problems := read(t, "upstream: {brokers: [${BROKERS}]}\nstore:\n  redis: redis://:${PASSWORD}@r:1\n")
	if problems != "" || !slices.Equal(c.Upstream.Brokers, []string{"a:1", "b:2"}) || c.Store.Redis.Password != "hunter2" {
		t.Fatalf("got %+v, %s", c, problems)
	}
	var shown strings.Builder
	fmt.Fprintf(&shown, "%v %+v %#v", *c.Store.Redis, *c.Store.Redis, *c.Store.Redis)
	slog.New(slog.NewTextHandler(&shown, nil)).Info("", "password", c.Store.Redis.Password)
	if err := json.NewEncoder(&shown).Encode(c); err != nil || strings.Contains(shown.String(), "hunter2") {
		t.Errorf("%v: %s", err, &shown)
	}
}

func TestRedisURLs(t *testing.T) {
	for text, want := range map[string]Redis{
		"redis://r/":                         {Addrs: []string{"r:6379"}},
		"REDISS://u:p@s/s%25@[::1]/3":        {Addrs: []string{"[::1]:6379"}, TLS: true, Username: "u", Password: "p@s/s%", DB: 3},
		"redis://secret@r:1":                 {Addrs: []string{"r:1"}, Password: "secret"},
		"redis+sentinel://a,b:1/main/2":      {Addrs: []string{"a:26379", "b:1"}, SentinelMaster: "main", DB: 2},
		"rediss+cluster://:secret@a:1,b:2/0": {Addrs: []string{"a:1", "b:2"}, Cluster: true, TLS: true, Password: "secret"},
	} {
		want.Lease, want.Replicas = 10*time.Second, -1
		if got, err := ParseRedisURL(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"r:6379", "redis://", "redis://a,b", "redis://:hunter2%@r", "redis://:hunter2", "redis://r?password=hunter2",
		"redis+sentinel://a", "redis+cluster://a/1", "redis://r/hunter2",
	} {
		if _, err := ParseRedisURL(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func FuzzRedisURL(f *testing.F) {
	f.Add("rediss+sentinel://u:p%40@[::1]:1,b/main/2")
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseRedisURL(text); err == nil && (len(r.Addrs) == 0 || strings.Contains(strings.Join(r.Addrs, ""), "@")) {
			t.Errorf("%q gave the addresses %q", text, r.Addrs)
		}
	})
}
