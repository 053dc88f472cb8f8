//go:build deploy

package deploy

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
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
