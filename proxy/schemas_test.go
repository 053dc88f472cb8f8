package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/schema"
)

func TestARegistryIsToldItsLogicalClusterAndIdentityPool(t *testing.T) {
	cloud := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch h := r.Header; {
		case r.URL.Path == "/token":
			fmt.Fprint(w, `{"access_token":"t","token_type":"Bearer","expires_in":3600}`)
		case h.Get("Authorization") == "Bearer t" && h.Get("Target-Sr-Cluster") == "lsrc-1" && h.Get("Confluent-Identity-Pool-Id") == "pool-1":
			fmt.Fprint(w, `["AVRO"]`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer cloud.Close()
	secret := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secret, []byte("s"), 0o600); err != nil {
		t.Fatal(err)
	}
	options, err := CheckRegistry(&config.Config{DataDir: t.TempDir(), SchemaRegistry: &config.SchemaRegistry{
		URL: cloud.URL, LogicalCluster: "lsrc-1", IdentityPool: "pool-1",
		OAuth: &config.OAuth{TokenURL: cloud.URL + "/token", ClientID: "weir", ClientSecretFile: secret},
	}})
	if err != nil {
		t.Fatal(err)
	}
	registry, err := schema.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	defer registry.Close()
	if err := registry.Ping(t.Context()); err != nil {
		t.Error(err)
	}
}
