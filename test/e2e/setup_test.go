package e2e

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

func TestGettingStartedPage(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		page, err := os.ReadFile(harness.Path(t, "docs", "start", "getting-started.md"))
		if err != nil {
			t.Fatal(err)
		}
		local := strings.NewReplacer("localhost:9092", cluster.Bootstrap()[0], "127.0.0.1:9292", harness.FreeAddr(t),
			"127.0.0.1:9744", harness.FreeAddr(t), "orders", harness.UniqueName(t))
		shell := harness.Command{Path: "sh", Dir: t.TempDir(), Env: []string{"PATH=" + filepath.Dir(harness.Binary(t)) + ":" + os.Getenv("PATH")}}
		var printed string
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
			shell.Args = []string{"-ec", local.Replace(block[1])}
			if block[1] == "weir proxy\n" {
				harness.Start(t, shell).WaitLog("the sidecar is ready")
			} else {
				printed += harness.MustRun(t, shell).Stdout
			}
		}
		for _, want := range []string{"ok    broker", "order 1041\n", "Team shop", "GUARANTEE"} {
			if !strings.Contains(printed, want) {
				t.Errorf("no %q in:\n%s", want, printed)
			}
		}
	})
}

func TestInitWritesNothingAfterBadInput(t *testing.T) {
	t.Parallel()
	for want, flags := range map[string][]string{
		"--brokers":          nil,
		"the sidecar's port": {"--brokers", "localhost:9092"},
		"cannot name a file": {"--brokers", "127.0.0.1:1", "--team", "a/b"},
		"do not load":        {"--brokers", "127.0.0.1:port"},
		"exists already":     {"--brokers", "127.0.0.1:1"},
	} {
		dir := t.TempDir()
		harness.WriteFile(t, filepath.Join(dir, "policies", "default.yaml"), "mine")
		result := harness.Weir(t, append([]string{"init", dir}, flags...)...)
		if result.Code != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%v: got %+v, want status 2 and %q", flags, result, want)
		}
		if left, _ := os.ReadDir(dir); len(left) != 1 {
			t.Errorf("%v left %v", flags, left)
		}
	}
}

func checkDoctor(t *testing.T, to harness.Endpoint, options harness.SidecarOptions, code int, wants ...string) {
	t.Helper()
	sidecar := harness.NewSidecar(t, to, options)
	checkFindings(t, sidecar, nil, code, wants...)
	if _, err := os.Stat(sidecar.DataDir); err == nil {
		t.Error("the doctor made the data folder")
	}
}

func checkFindings(t *testing.T, sidecar *harness.Sidecar, flags []string, code int, wants ...string) {
	t.Helper()
	result := harness.Weir(t, append([]string{"doctor", "--config", sidecar.ConfigFile}, flags...)...)
	for _, want := range wants {
		if result.Code != code || !strings.Contains(result.Stdout, want) {
			t.Errorf("want status %d and %q, got %d:\n%s%s", code, want, result.Code, result.Stdout, result.Stderr)
		}
	}
	if bad := strings.Count("\n"+result.Stdout, "\nfail ") + strings.Count("\n"+result.Stdout, "\nwarn "); bad != strings.Count(result.Stdout, " mend: ") {
		t.Errorf("not every finding says how to mend it:\n%s", result.Stdout)
	}
}

func TestDoctorOnPorts(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	taken, err := net.Listen("tcp", harness.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	checkDoctor(t, cluster, harness.SidecarOptions{}, 0, "ok    ports: free")
	checkDoctor(t, cluster, harness.SidecarOptions{Config: "metrics: " + taken.Addr().String()}, 1, "fail  ports", "mend: stop the program that uses it, or change metrics")
	checkDoctor(t, cluster, harness.SidecarOptions{Config: "broker_ports: " + port}, 1, "has room for 0", "mend: widen broker_ports")
	checkFindings(t, harness.StartSidecar(t, cluster, harness.SidecarOptions{}), nil, 0, "ok    ports: a sidecar is running")
}

func TestDoctorOnTheCluster(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, 1)
	checkDoctor(t, cluster, harness.SidecarOptions{Config: "store: {max_bytes: 1000TiB}"}, 0,
		"ok    broker 1", "warn  topic "+topic+": may lose", "less than store.max_bytes")
	checkDoctor(t, cluster, harness.SidecarOptions{Rule: "preset: durable"}, 1, "writes are refused", "mend: weir topic replicas "+topic+" 3 && weir topic config")
	checkDoctor(t, cluster, harness.SidecarOptions{Upstream: "tls: {ca_file: missing.pem}", Rule: "acks: most"}, 1, "fail  credentials", "fail  policy")
	checkDoctor(t, cluster, harness.SidecarOptions{Rule: "dead_letter_topic: graves\nnotify: {url: 'http://127.0.0.1:1', secret_file: missing}"}, 1,
		"warn  topic graves", "fail  credentials: notify.secret_file")
	checkDoctor(t, harness.Addr(harness.FreeAddr(t)), harness.SidecarOptions{}, 1, "fail  cluster", "mend: check upstream.brokers")

	astray := harness.NewBrokers(t, 1, harness.BrokerOptions{Args: func(int32) []string { return []string{"--advertise", harness.FreeAddr(t)} }})
	astray.Brokers[0].Restart()
	checkDoctor(t, harness.Addr(astray.Brokers[0].Addr), harness.SidecarOptions{}, 1, "fail  broker 1", "the broker advertises")
}

func TestDoctorOnCredentialsAndPermissions(t *testing.T) {
	t.Parallel()
	addr := harness.FreeAddr(t)
	users := harness.WriteFile(t, filepath.Join(t.TempDir(), "users"), "admin:first-secret\nshop:second-secret\n")
	harness.StartWeir(t, "broker", "--id", "1", "--listen", addr, "--data-dir", "data", "--set", "acl.enable=true",
		"--set", "sasl.enabled.mechanisms=SCRAM-SHA-256", "--set", "sasl.users.location="+users, "--set", "super.users=User:admin")
	harness.WaitListening(t, addr)
	for _, line := range []string{
		"topic create orders", "topic create refunds", "cluster acl add shop --operation read --topic orders --group ledger",
		"cluster acl add shop --operation write --topic refunds --transactional-id till-1",
		"cluster acl add shop --operation describe --group audit --transactional-id till-2",
	} {
		harness.MustRun(t, harness.Command{Path: harness.Binary(t), Env: []string{"WEIR_PASSWORD=first-secret"},
			Args: append(strings.Fields(line), "--bootstrap", addr, "--user", "admin")})
	}
	login := func(password string) harness.SidecarOptions {
		return harness.SidecarOptions{Upstream: "sasl: {mechanism: SCRAM-SHA-256, username: shop, password: " + password + "}"}
	}
	checkDoctor(t, harness.Addr(addr), login("wrong"), 1, "mend: correct the mechanism, user or secret")
	checkDoctor(t, harness.Addr(addr), login("second-secret"), 1, "topic orders: the sidecar may not write", "topic refunds: the sidecar may not read", "DescribeConfigs")

	watching := login("second-secret")
	watching.Rule = "consumer: {groups: [audit, 'other-*']}"
	checkFindings(t, harness.NewSidecar(t, harness.Addr(addr), watching), strings.Fields("--group ledger --transactional-id till-1 --transactional-id till-2"), 1,
		"ok    group ledger", "fail  group audit", "ok    transactional ID till-1", "fail  transactional ID till-2", "principal Write on the transactional ID")
}

func TestDoctorOnRedis(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	redis := harness.StartRedis(t, "--maxmemory-policy", "allkeys-lru")
	checkDoctor(t, cluster, harness.SidecarOptions{Config: "store: {redis: 'redis://" + redis.Addr + "'}"}, 1,
		"fail  redis", "set maxmemory-policy noeviction", "applies to no topic")
}
