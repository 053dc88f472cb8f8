//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

func runMake(t *testing.T, dir string, args ...string) {
	t.Helper()
	if p := harness.Start(t, harness.Command{Path: harness.Need(t, "make"), Args: args, Dir: dir}); p.WaitFor(10*time.Minute) != 0 {
		t.Fatalf("make %v failed", args)
	}
}

// checkMainJob puts a sidecar in front of a broker, in an empty folder, and has it carry a record through an outage.
func checkMainJob(t *testing.T, binary string) {
	dir, brokerAddr, listen := t.TempDir(), harness.FreeAddr(t), harness.FreeAddr(t)
	weir := func(args ...string) harness.Command {
		return harness.Command{Path: binary, Args: args, Dir: dir, Stdin: "order 1041\n"}
	}
	broker := harness.Start(t, weir("broker", "--id", "1", "--listen", brokerAddr, "--data-dir", "broker"))
	harness.WaitListening(t, brokerAddr)
	harness.MustRun(t, weir("topic", "create", "orders", "--bootstrap", brokerAddr))
	harness.MustRun(t, weir("init", "--brokers", brokerAddr, "--listen", listen, "--admin", harness.FreeAddr(t)))
	harness.MustRun(t, weir("doctor"))
	harness.Start(t, weir("proxy")).WaitLog("the sidecar is ready")
	harness.MustRun(t, weir("produce", "orders", "--bootstrap", listen))
	broker.Terminate()
	harness.MustRun(t, weir("produce", "orders", "--bootstrap", listen))
	broker.Launch()
	harness.WaitListening(t, brokerAddr)
	if got := harness.MustRun(t, weir("consume", "orders", "--max", "2", "--bootstrap", brokerAddr)).Stdout; got != "order 1041\norder 1041\n" {
		t.Errorf("the topic holds %q", got)
	}
}

func TestInstall(t *testing.T) {
	t.Parallel()
	clone := t.TempDir()
	tool(t, "git", "clone", "--quiet", "file://"+harness.Path(t), clone)
	runMake(t, clone, "build")
	// The package is built second, so that it finds everything compiled.
	t.Run("from a package", installFromPackage)
	t.Run("from a clone", func(t *testing.T) {
		t.Parallel()
		checkMainJob(t, filepath.Join(clone, "bin", "weir"))
	})
}

func installFromPackage(t *testing.T) {
	t.Parallel()
	dist, root := t.TempDir(), t.TempDir()
	runMake(t, harness.Path(t), "dist", "DIST="+dist, "PLATFORMS=linux/"+runtime.GOARCH, "VERSION=1.2.3")
	harness.MustRun(t, harness.Command{Path: "sha256sum", Args: []string{"--check", "SHA256SUMS"}, Dir: dist})
	tool(t, "dpkg-deb", "--extract", filepath.Join(dist, "weir_1.2.3_"+runtime.GOARCH+".deb"), root)
	tool(t, "tar", "-xzf", filepath.Join(dist, "weir_1.2.3_linux_"+runtime.GOARCH+".tar.gz"), "-C", dist)
	binary, want := filepath.Join(root, "usr/bin/weir"), "weir 1.2.3 (commit "+strings.TrimSpace(tool(t, "git", "rev-parse", "HEAD"))
	for _, path := range []string{binary, filepath.Join(dist, "weir")} {
		if got := tool(t, path, "version"); !strings.HasPrefix(got, want) {
			t.Errorf("%s says %q, want %q", path, got, want)
		}
	}
	checkUnits(t, root)
	checkMainJob(t, binary)
}

// checkUnits runs the command lines of the units that were unpacked into root, with the configuration beside them.
func checkUnits(t *testing.T, root string) {
	s := &stack{t, map[string]string{}}
	localized := func(path string) string {
		content, err := os.ReadFile(filepath.Join(root, path))
		must(t, err)
		text := strings.ReplaceAll(s.localize("host", root, string(content)), "/usr/bin/weir", root+"/usr/bin/weir")
		harness.WriteFile(t, filepath.Join(root, path), text)
		return text
	}
	localized("etc/weir/proxy.yaml")
	environment := localized("etc/weir/broker.env")
	for _, name := range []string{"weir-broker", "weir-proxy"} {
		line := regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(localized("lib/systemd/system/" + name + ".service"))[1]
		harness.Start(t, harness.Command{Name: name, Path: "sh", Args: []string{"-c", environment + "exec " + line}, Dir: root})
	}
	s.waitProbe("host:19645", "/readyz")
	s.waitProbe("host:9644", "/readyz")
	harness.CreateTopic(t, harness.Addr(s.addrs["host:9092"]), 1)
}
