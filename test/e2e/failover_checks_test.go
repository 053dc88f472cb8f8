package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weirmq/weir/test/harness"
)

func wantOutput(t *testing.T, result harness.Result, code int, parts ...string) {
	t.Helper()
	all := result.Stdout + result.Stderr
	if result.Code != code || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(all, part) }) {
		t.Errorf("want status %d and %q, got status %d and:\n%s", code, parts, result.Code, all)
	}
}

func ended(p *harness.Process) harness.Result {
	code := p.Wait()
	return harness.Result{Code: code, Stdout: p.Stdout(), Stderr: p.Log()}
}

func TestFailoverChecksFindABrokenStandby(t *testing.T) {
	t.Parallel()
	primary := harness.StartFake(t, kfake.ClusterID("the-primary"))
	standby := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	for _, topic := range []string{"sound", "absent", "narrow", "weak", "refusing", "lagging"} {
		harness.CreateNamedTopic(t, primary, topic, 2, 3)
	}
	for _, topic := range []string{"sound", "weak", "lagging"} {
		harness.CreateNamedTopic(t, standby, topic, 2, 1)
	}
	harness.CreateNamedTopic(t, standby, "narrow", 1, 1)
	harness.CreateNamedTopic(t, standby, "refusing", 2, 1, "min.insync.replicas=2")
	harness.MustSend(t, harness.Franz.Producer(t, primary, harness.ProducerOptions{}), "lagging", "unmirrored")
	var offsets kadm.Offsets
	offsets.AddOffset("lagging", 0, 1, -1)
	if err := harness.NewAdmin(t, primary).CommitAllOffsets(t.Context(), "ledger", offsets); err != nil {
		t.Fatal(err)
	}
	sidecar := harness.StartSidecar(t, primary, harness.SidecarOptions{Upstream: harness.StandbyConfig(standby), Policies: map[string]string{
		"test.yaml": "team: test\nrules:\n  - {topics: [weak], require: {replication_factor: 3}}\n  - {topics: ['*']}\n",
	}})

	findings := []string{
		"warn  standby topics: it lacks, or hides from the sidecar, absent;", "fail  standby partitions: narrow has 1 and not 2",
		"fail  standby require: writes would be refused: weak (", "fail  standby writes: it takes none to refusing (1 replica in sync",
		"warn  standby group offsets: these groups would be held: ledger (", "warn  standby mirror: after 3s it lacks the last records of lagging/0",
	}
	doctor := harness.StartWeir(t, "doctor", "--config", sidecar.ConfigFile)
	wantOutput(t, sidecar.Failover("to", "standby", "--dry-run"), 1, findings...)
	wantOutput(t, ended(doctor), 1, findings...)
	wantOutput(t, sidecar.Failover("to", "standby", "--yes", "--no-wait"), 1, "nothing was moved", "narrow has 1")
	wantOutput(t, sidecar.Failover("to", "standby", "--dry-run", "--skip-topic", "*ing", "--skip-topic", "narrow", "--skip-topic", "weak"), 0, "the primary stays active")
	if ends, err := harness.NewAdmin(t, standby).ListEndOffsets(t.Context(), "sound"); err != nil || ends["sound"][0].Offset+ends["sound"][1].Offset != 0 {
		t.Errorf("the checks left %v, %v", ends, err)
	}
	wantOutput(t, sidecar.Failover("to", "standby", "--yes", "--no-wait", "--force"), 0, "Decision 1", "did not wait for the mirror")
}

// The sidecar's own principal is eve, and its client is ann.
func TestFailoverChecksPermissions(t *testing.T) {
	t.Parallel()
	primary, standby := startACLScene(t), startACLScene(t)
	standby.topic = primary.topic
	harness.CreateNamedTopic(t, standby.cluster, standby.topic, 1, 1)
	standby.allow("ann", kadm.OpRead)
	for _, scene := range []*aclScene{primary, standby} {
		own := kadm.NewACLs().Allow("User:eve").AllowHosts("*").Topics("__weir_failover").ResourcePatternType(kadm.ACLPatternPrefixed).
			Operations(kadm.OpCreate, kadm.OpRead, kadm.OpWrite)
		if created, err := scene.admin.CreateACLs(harness.Context(t), own); err != nil || created[0].Err != nil {
			t.Fatal(created, err)
		}
	}
	login := "sasl: " + strings.Replace(credentialOf("eve"), "}", ", as_client: true}", 1)
	sidecar := harness.StartSidecar(t, primary.cluster, harness.SidecarOptions{Upstream: login + "\n" + harness.StandbyConfig(standby.cluster, login)})
	checkProduce(t, primary.dial(sidecar, "ann"), primary.topic, "a", nil)
	// What neither cluster allows stops no switch.
	checkProduce(t, primary.dial(sidecar, "bob"), primary.topic, "b", kerr.TopicAuthorizationFailed)

	wantOutput(t, sidecar.Failover("to", "standby", "--dry-run"), 1, "fail  standby permissions: ann may not write to "+primary.topic)
	standby.allow("ann", kadm.OpWrite)
	wantOutput(t, sidecar.Failover("to", "standby", "--yes"), 1, "nothing was moved", "own principal may not see "+primary.topic)
	primary.allow("eve", kadm.OpRead)
	wantOutput(t, sidecar.Failover("to", "standby", "--yes", "--force"), 1, "nothing was moved", "own principal may not see "+primary.topic)
	standby.allow("eve", kadm.OpDescribe)
	wantOutput(t, sidecar.Failover("to", "standby", "--yes"), 1, "the sidecar lacks Read on "+primary.topic)
	standby.allow("eve", kadm.OpRead)
	wantOutput(t, sidecar.Failover("to", "standby", "--yes", "--no-wait"), 0, "ok    standby permissions", "Decision 1")
}
