//go:build deploy

package deploy

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// stack runs containers' command lines as processes. Only their addresses and folders are changed.
type stack struct {
	t     *testing.T
	addrs map[string]string // a container's host:port → its stand-in on loopback
}

var containerAddr = regexp.MustCompile(`\b(0\.0\.0\.0|127\.0\.0\.1|redis|weir-\d)[a-z.]*:(\d+)`)

func newStack(t *testing.T, redisArgs ...string) *stack {
	return &stack{t, map[string]string{"redis:6379": harness.StartRedis(t, redisArgs...).Addr}}
}

func (s *stack) localize(host, root, text string) string {
	text = strings.NewReplacer("/var/lib/", root+"/var/lib/", "/etc/", root+"/etc/").Replace(text)
	return containerAddr.ReplaceAllStringFunc(text, func(addr string) string {
		parts := containerAddr.FindStringSubmatch(addr)
		if parts[1] == "0.0.0.0" || parts[1] == "127.0.0.1" {
			parts[1] = host
		}
		key := parts[1] + ":" + parts[2]
		if s.addrs[key] == "" {
			s.addrs[key] = harness.FreeAddr(s.t)
		}
		return s.addrs[key]
	})
}

// command lays out a container's files, which are given by their paths in it.
func (s *stack) command(host string, args []string, files map[string]string) harness.Command {
	root := s.t.TempDir()
	for path, content := range files {
		harness.WriteFile(s.t, filepath.Join(root, path), s.localize(host, root, content))
	}
	c := harness.Command{Name: host, Path: harness.Binary(s.t), Dir: root}
	for _, arg := range args {
		c.Args = append(c.Args, s.localize(host, root, arg))
	}
	return c
}

func (s *stack) waitProbe(addr, path string) {
	s.t.Helper()
	client := http.Client{Timeout: harness.Patience}
	harness.Retry(s.t, addr+path, func() error {
		response, err := client.Get("http://" + s.addrs[addr] + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("status %d", response.StatusCode)
		}
		return nil
	})
}

// checkPayments runs the example service, whose topic is made on first use and has to meet the durable preset.
func (s *stack) checkPayments() {
	for _, host := range []string{"weir-1", "weir-2", "weir-3", "sidecar"} {
		s.waitProbe(host+":9645", "/readyz")
	}
	sidecar := s.addrs["sidecar:9092"]
	harness.MustRun(s.t, harness.Command{Path: harness.Build(s.t, "./examples/checkout"), Args: []string{"-bootstrap", sidecar}, Stdin: "a\nb\n"})
	harness.CheckOnce(s.t, harness.WaitRecords(s.t, harness.Addr(sidecar), "payments.cards", 2), []string{"a", "b"})
}

func TestCompose(t *testing.T) {
	t.Parallel()
	type file struct {
		Services map[string]struct{ Command, Volumes []string }
	}
	services := documents[file](t, read(t, "deploy/compose/compose.yaml"))[0].Services
	s := newStack(t, services["redis"].Command[1:]...)
	keygen := s.command("store-key", services["store-key"].Command, map[string]string{"/var/lib/weir/.volume": ""})
	harness.MustRun(t, keygen)
	key, err := os.ReadFile(filepath.Join(keygen.Dir, "var/lib/weir/store.key"))
	must(t, err)
	for name, service := range services {
		files := map[string]string{}
		for _, volume := range service.Volumes {
			if parts := strings.Split(volume, ":"); parts[0] == "store-key" {
				files[parts[1]+"/store.key"] = string(key)
			}
			if parts := strings.Split(volume, ":"); strings.HasPrefix(volume, ".") {
				source := harness.Path(t, "deploy/compose", parts[0])
				must(t, filepath.WalkDir(source, func(path string, entry os.DirEntry, err error) error {
					if err != nil || entry.IsDir() {
						return err
					}
					content, err := os.ReadFile(path)
					files[parts[1]+strings.TrimPrefix(path, source)] = string(content)
					return err
				}))
			}
		}
		if name == "sidecar" || strings.HasPrefix(name, "weir-") {
			harness.Start(t, s.command(name, service.Command, files))
		}
	}
	s.checkPayments()
}

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

type container struct {
	Args  []string
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   *probe `yaml:"startupProbe"`
	Liveness  *probe `yaml:"livenessProbe"`
	Readiness *probe `yaml:"readinessProbe"`
}

type pod struct {
	Containers []container
	Init       []container `yaml:"initContainers"`
	Volumes    []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Secret    *struct{}
	}
}

// render validates a folder's manifests, and returns its pod and its ConfigMaps' files by volume.
func render(t *testing.T, folder string) (p pod, volumes map[string]map[string]string) {
	type object struct {
		Metadata struct{ Name string }
		Data     map[string]string
		Spec     struct{ Template struct{ Spec *pod } }
	}
	text := tool(t, "kustomize", "build", "deploy/kubernetes/"+folder)
	tool(t, "kubernetes-validate", "--strict", "-k", "1.31", harness.WriteFile(t, filepath.Join(t.TempDir(), "all.yaml"), text))
	configMaps := map[string]map[string]string{}
	for _, o := range documents[object](t, text) {
		if o.Data != nil {
			configMaps[o.Metadata.Name] = o.Data
		} else if o.Spec.Template.Spec != nil {
			p = *o.Spec.Template.Spec
		}
	}
	volumes = map[string]map[string]string{}
	for _, volume := range p.Volumes {
		volumes[volume.Name] = configMaps[volume.ConfigMap.Name]
		if volume.Secret != nil { // which an operator makes
			volumes[volume.Name] = map[string]string{"store.key": strings.Repeat("5a", 32)}
		}
	}
	return p, volumes
}

func (c container) files(volumes map[string]map[string]string) map[string]string {
	files := map[string]string{}
	for _, mount := range c.Mounts {
		for name, content := range volumes[mount.Name] {
			files[filepath.Join(mount.Path, name)] = content
		}
	}
	return files
}

func (s *stack) checkProbes(host string, c container) {
	ports := map[string]int{}
	for _, port := range c.Ports {
		ports[port.Name] = port.Number
	}
	for _, p := range []*probe{c.Startup, c.Liveness, c.Readiness} {
		if p != nil {
			s.waitProbe(fmt.Sprintf("%s:%d", host, ports[p.Get.Port]), p.Get.Path)
		}
	}
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	brokers, _ := render(t, "brokers")
	for id := 1; id <= 3; id++ {
		line := strings.NewReplacer("$(INDEX)", strconv.Itoa(id), "$(NAMESPACE)", "shop").Replace(strings.Join(brokers.Containers[0].Args, " "))
		harness.Start(t, s.command(fmt.Sprint("weir-", id), strings.Fields(line), nil))
	}
	service, volumes := render(t, "sidecar")
	sidecar := s.command("sidecar", service.Init[0].Args, service.Init[0].files(volumes))
	sidecar.Env = []string{"KUBERNETES_SERVICE_HOST=127.0.0.1"}
	harness.Start(t, sidecar)
	s.checkProbes("weir-1", brokers.Containers[0])
	s.checkProbes("sidecar", service.Init[0])
	s.checkPayments()

	service, volumes = render(t, "redirect")
	redirect := s.command("sidecar", append(service.Init[0].Args, "--dry-run"), service.Init[0].files(volumes))
	if rules := harness.MustRun(t, redirect).Stdout; !strings.Contains(rules, "redirect to") {
		t.Errorf("the init container would set:\n%s", rules)
	}
}
