package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func runWeir(args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = Run(args, strings.NewReader(""), &out, &errs)
	return status, out.String(), errs.String()
}

func TestVersionIsACommandAndAFlag(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		if status, stdout, stderr := runWeir(arg); status != 0 || !strings.Contains(stdout, buildIdentity()) {
			t.Errorf("%s: status %d\n%s%s", arg, status, stdout, stderr)
		}
	}
}

func TestEmptyNameDoesNotWidenACommand(t *testing.T) {
	fake, err := kfake.NewCluster(kfake.SeedTopics(1, "orders"))
	if err != nil {
		t.Fatal(err)
	}
	defer fake.Close()
	bootstrap, admin := " --bootstrap "+fake.ListenAddrs()[0], " --admin "+fake.ListenAddrs()[0]
	for _, line := range []string{
		"group delete ledger --topic=" + bootstrap, "group reset ledger --to latest --topic=" + bootstrap,
		"group reset ledger --to latest --topic=orders," + bootstrap, "cluster elect --topic=" + bootstrap,
		"topic delete orders --upstream-of=" + bootstrap, "failover release --client web --group=" + admin,
		"dlq replay --all --to-topic=" + admin, "dlq import --from-topic=" + admin, "doctor --transactional-id=",
	} {
		if status, _, stderr := runWeir(strings.Fields(line)...); status != 2 || !strings.Contains(stderr, "is empty") {
			t.Errorf("%s: status %d\n%s", line, status, stderr)
		}
	}
}

func TestCommandsWorkOnAnOlderKafka(t *testing.T) {
	versions := kversion.V3_4_0()
	versions.SetMaxKeyVersion(kmsg.DescribeQuorum.Int16(), -1) // as with ZooKeeper
	fake, err := kfake.NewCluster(kfake.MaxVersions(versions), kfake.SeedTopics(2, "refunds", "orders"))
	if err != nil {
		t.Fatal(err)
	}
	defer fake.Close()
	for line, want := range map[string]string{
		"topic list":            "UNHEALTHY orders 2 3 0 refunds 2 3 0",
		"topic describe orders": "orders-1",
		"topic describe none":   `topic "none" does not exist`,
		"cluster status":        "2 topics, 4 partitions Controller: broker",
	} {
		_, stdout, stderr := runWeir(slices.Concat(strings.Fields(line), []string{"--bootstrap", fake.ListenAddrs()[0]})...)
		if got := strings.Join(strings.Fields(stdout+stderr), " "); !strings.Contains(got, want) {
			t.Errorf("%s: no %q in %s", line, want, got)
		}
	}
}
