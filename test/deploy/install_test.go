//go:build deploy

package deploy

import (
	"debug/elf"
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

func headCommit(t *testing.T) string { return strings.TrimSpace(tool(t, "git", "rev-parse", "HEAD")) }

// checkBinary demands a static binary that tells this version.
func checkBinary(t *testing.T, path, version string) {
	t.Helper()
	if got := tool(t, path, "version"); !strings.Contains(got, version) {
		t.Errorf("%s says %q, want %q", path, got, version)
	}
	file, err := elf.Open(path)
	must(t, err)
	defer file.Close()
	if libraries, err := file.ImportedLibraries(); err != nil || len(libraries) > 0 {
		t.Errorf("%s needs %v (%v)", path, libraries, err)
	}
}

func TestDockerfile(t *testing.T) {
	t.Parallel()
	text, root := strings.ReplaceAll(read(t, "deploy/Dockerfile"), "\\\n", ""), t.TempDir()
	build := strings.NewReplacer(" /out/", " "+root+"/out/", " /empty", " "+root+"/empty").Replace(regexp.MustCompile(`RUN (.*go build.*)`).FindStringSubmatch(text)[1])
	arguments := []string{"TARGETOS=linux", "TARGETARCH=" + runtime.GOARCH, "VERSION=1.2.3", "COMMIT=abc"}
	if harness.Start(t, harness.Command{Path: "sh", Args: []string{"-ec", build}, Dir: harness.Path(t), Env: arguments}).WaitFor(10*time.Minute) != 0 {
		t.Fatalf("%s failed", build)
	}
	checkBinary(t, filepath.Join(root, "out", "weir"), "weir 1.2.3 (commit abc,")
	for _, copied := range regexp.MustCompile(`COPY --from=build.* (/out/\S+|/empty) `).FindAllStringSubmatch(text, -1) {
		_, err := os.Stat(root + copied[1])
		must(t, err)
	}
	if last := text[strings.LastIndex(text, "\nFROM "):]; !regexp.MustCompile(`\nUSER [1-9]`).MatchString(last) {
		t.Errorf("the image runs as root:%s", last)
	}
	if wanted := regexp.MustCompile(`\ngo (\d+\.\d+)`).FindStringSubmatch(read(t, "go.mod"))[1]; !strings.Contains(text, "golang:"+wanted+" ") {
		t.Errorf("the image is not built with Go %s, which go.mod names", wanted)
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
		commit := headCommit(t)
		if strings.Contains(tool(t, "go", "env", "GOFLAGS"), "-buildvcs=false") {
			commit = "unknown"
		}
		checkBinary(t, filepath.Join(clone, "bin", "weir"), "(commit "+commit)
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
	binary, want := filepath.Join(root, "usr/bin/weir"), "weir 1.2.3 (commit "+headCommit(t)
	checkBinary(t, binary, want)
	checkBinary(t, filepath.Join(dist, "weir"), want)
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
	harness.MustWeir(t, "store", "keygen", filepath.Join(root, "etc/weir/store.key")) // as postinst does
	environment := localized("etc/weir/broker.env")
	for _, name := range []string{"weir-broker", "weir-proxy"} {
		line := regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(localized("lib/systemd/system/" + name + ".service"))[1]
		harness.Start(t, harness.Command{Name: name, Path: "sh", Args: []string{"-c", environment + "exec " + line}, Dir: root})
	}
	s.waitProbe("host:19645", "/readyz")
	s.waitProbe("host:9644", "/readyz")
	harness.CreateTopic(t, harness.Addr(s.addrs["host:9092"]), 1)
}
