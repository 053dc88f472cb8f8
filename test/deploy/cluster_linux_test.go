//go:build deploy

package deploy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/test/harness"
)

const (
	apiHost    = "10.96.0.1"
	apiURL     = "https://" + apiHost + ":6443"
	adminToken = "the-administrator"
)

// cluster is a real control plane in the test's network namespace. Its pods share a bridge.
type cluster struct {
	t      *testing.T
	dir    string
	client *http.Client
	ips    map[string]string // of pods, by namespace/name
	links  int
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), ips: map[string]string{}}
	harness.IP(t, "link add name pods type bridge", "address add "+apiHost+"/16 dev pods", "link set pods up")
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	harness.WriteFile(t, c.path("accounts.key"), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	harness.WriteFile(t, c.path("tokens"), adminToken+",admin,admin,system:masters\n")
	t.Setenv("KUBECONFIG", harness.WriteFile(t, c.path("kubeconfig"), `{
		"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": "`+apiURL+`", "certificate-authority": "apiserver.crt"}}],
		"users": [{"name": "test", "user": {"token": "`+adminToken+`"}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`))
	t.Setenv("KUBECACHEDIR", c.path("cache"))
	t.Setenv("NO_PROXY", "*")

	c.start("etcd", "--data-dir=etcd")
	// It acts as the oldest release that the chart claims.
	c.start("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--emulated-version=1.31", "--cert-dir=.",
		"--bind-address="+apiHost, "--advertise-address="+apiHost, "--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file=tokens", "--authorization-mode=RBAC", "--service-account-issuer=test",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key")
	harness.Retry(t, "the API server", func() error {
		secure, err := auth.NewClientTLS(auth.TLSFiles{CAFile: c.path("apiserver.crt")}, "", nil)
		if err == nil {
			c.client = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{TLSClientConfig: secure.Config(apiHost)}}
			_, err = c.call(http.MethodGet, "/readyz", "")
		}
		return err
	})
	c.start("kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0",
		"--controllers=statefulset,deployment,replicaset,serviceaccount")
	return c
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cluster) start(program string, args ...string) {
	harness.Start(c.t, harness.Command{Path: harness.Need(c.t, program), Args: args, Dir: c.dir, Env: []string{"GOGC=400"}})
}

func (c *cluster) call(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, apiURL+path, strings.NewReader(body))
	must(c.t, err)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s", method, path, data)
	}
	return data, err
}

// await calls until the API server agrees, and returns its response.
func await[T any](c *cluster, method, path, body string) (object T) {
	c.t.Helper()
	harness.Retry(c.t, path, func() error {
		data, err := c.call(method, path, body)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &object)
	})
	return object
}

func get[T any](c *cluster, path string) T {
	c.t.Helper()
	return await[T](c, http.MethodGet, path, "")
}

func in(namespace, rest string) string { return "/api/v1/namespaces/" + namespace + "/" + rest }

func (c *cluster) secret(namespace, name string) map[string][]byte {
	return get[struct{ Data map[string][]byte }](c, in(namespace, "secrets/"+name)).Data
}

func (c *cluster) configMap(namespace, name string) map[string]string {
	return get[struct{ Data map[string]string }](c, in(namespace, "configmaps/"+name)).Data
}

// makeNamespace enforces a Pod Security level.
func (c *cluster) makeNamespace(name, level string) {
	await[struct{}](c, http.MethodPost, "/api/v1/namespaces",
		fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"pod-security.kubernetes.io/enforce": %q}}}`, name, level))
	get[struct{}](c, in(name, "serviceaccounts/default"))
}

// ip is the same for each pod of one name, so that no hosts file goes stale.
func (c *cluster) ip(namespace, name string) string {
	key := namespace + "/" + name
	if c.ips[key] == "" {
		c.ips[key] = fmt.Sprint("10.96.1.", len(c.ips)+1)
	}
	return c.ips[key]
}

type service struct {
	Metadata metadata
	Spec     struct {
		ClusterIP string
		Selector  map[string]string
	}
}

func (c *cluster) services() []service {
	return get[struct{ Items []service }](c, "/api/v1/services").Items
}

// hosts stands in for the cluster's DNS.
func (c *cluster) hosts() string {
	var lines strings.Builder
	for _, name := range brokerPods {
		fmt.Fprintf(&lines, "%s %s.weir %[2]s.weir.%[3]s.svc weir.%[3]s.svc\n", c.ip(home, name), name, home)
	}
	for _, s := range c.services() {
		if s.Spec.ClusterIP != "None" {
			fmt.Fprintf(&lines, "%s %s %[2]s.%s.svc\n", s.Spec.ClusterIP, s.Metadata.Name, s.Metadata.Namespace)
		}
	}
	for _, ip := range c.sidecarAddresses() {
		fmt.Fprintf(&lines, "%s weir-sidecars.%s.svc\n", ip, home)
	}
	return lines.String()
}

func (c *cluster) sidecarAddresses() (ips []string) {
	type slices struct {
		Items []struct {
			Endpoints []struct{ Addresses []string }
		}
	}
	path := "/apis/discovery.k8s.io/v1/namespaces/" + home + "/endpointslices?labelSelector=kubernetes.io/service-name%3Dweir-sidecars"
	for _, slice := range get[slices](c, path).Items {
		for _, endpoint := range slice.Endpoints {
			ips = append(ips, endpoint.Addresses...)
		}
	}
	return ips
}

// binary is a copy of weir that can be linked into each container's root.
func (c *cluster) binary() string {
	if _, err := os.Stat(c.path("weir")); err != nil {
		tool(c.t, "install", harness.Binary(c.t), c.path("weir"))
	}
	return c.path("weir")
}
