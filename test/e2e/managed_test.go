package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

func awsKeys(accessKey, secret string) []string {
	return []string{"AWS_REGION=" + mockRegion, "AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secret}
}

func checkOutput(t *testing.T, command harness.Command, code int, wants ...string) {
	t.Helper()
	result := harness.Run(t, command)
	for _, want := range wants {
		if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, want) {
			t.Errorf("%v: want status %d and %q, got %d:\n%s%s", command.Args, code, want, result.Code, result.Stdout, result.Stderr)
		}
	}
}

func weirIn(t *testing.T, dir string, env []string, line string) harness.Command {
	return harness.Command{Path: harness.Binary(t), Dir: dir, Env: env, Args: strings.Fields(line)}
}

func TestManagedClusters(t *testing.T) {
	t.Parallel()
	mock := startManagedMock(t)
	for _, user := range []string{"shop", "$ConnectionString"} {
		mock.admin(t, "cluster acl add "+user+" --operation all --topic shop. --prefixed")
	}
	trust := []string{"SSL_CERT_FILE=" + mock.ca.File}

	for vendor, c := range map[string]struct {
		flags, password string
		env             []string
	}{
		"msk":       {env: awsKeys("AKIA-shop", authtest.SecretOf("AKIA-shop"))},
		"confluent": {flags: " --user shop", password: "pw\n"},
		"eventhubs": {password: connectionString},
		"redpanda":  {flags: " --user shop", password: "pw"},
	} {
		t.Run("init for "+vendor, func(t *testing.T) {
			t.Parallel()
			dir, topic, listen, env := t.TempDir(), "shop."+vendor, harness.FreeAddr(t), slices.Concat(trust, c.env)
			harness.MustRun(t, weirIn(t, dir, env, fmt.Sprintf("init --for %s --brokers %s --listen %s --admin %s%s", vendor, mock.Addr, listen, harness.FreeAddr(t), c.flags)))
			if c.password != "" {
				checkOutput(t, weirIn(t, dir, env, "doctor"), 1, "kafka.password: the file is empty")
				harness.WriteFile(t, filepath.Join(dir, "kafka.password"), c.password)
			}
			harness.MustRun(t, weirIn(t, dir, env, "topic create "+topic+" --upstream-of proxy.yaml"))
			checkOutput(t, weirIn(t, dir, env, "doctor"), 0, "ok    broker 1")
			harness.Start(t, weirIn(t, dir, env, "proxy")).WaitLog("the sidecar is ready")
			harness.MustSend(t, harness.Sarama.Producer(t, harness.Addr(listen), harness.ProducerOptions{}), topic, "one")
			harness.CheckOnce(t, harness.WaitRecords(t, harness.Addr(listen), topic, 1), []string{"one"})
		})
	}

	var issued atomic.Int32
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch n := issued.Add(1); {
		case r.URL.Path == "/task":
			fmt.Fprint(w, authtest.ExpiringKeys(fmt.Sprint("ASIA-", n), time.Second))
		case r.FormValue("audience") == "kafka":
			fmt.Fprintf(w, `{"access_token": "token-%d", "expires_in": 2}`, n)
		default:
			http.Error(w, `{"error": "access_denied"}`, http.StatusForbidden)
		}
	}))
	t.Cleanup(issuer.Close)
	const extensions = ", extensions: {logicalCluster: lkc-1, identityPoolId: pool-1}"
	secret := harness.WriteFile(t, filepath.Join(t.TempDir(), "secret"), "s3cret")
	oauth := func(audience, extensions string) harness.SidecarOptions {
		return harness.SidecarOptions{Env: trust, Upstream: fmt.Sprintf(
			"tls: {}\nsasl: {mechanism: OAUTHBEARER, oauth: {token_url: '%s', client_id: shop, client_secret_file: '%s', audience: %s}%s}", issuer.URL, secret, audience, extensions)}
	}
	iam := func(env ...string) harness.SidecarOptions {
		return harness.SidecarOptions{Env: slices.Concat(trust, env), Upstream: "tls: {}\nsasl: {mechanism: AWS_MSK_IAM}"}
	}
	for prefix, options := range map[string]harness.SidecarOptions{
		"ASIA-":  iam("AWS_REGION="+mockRegion, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+issuer.URL+"/task"),
		"token-": oauth("kafka", extensions),
	} {
		t.Run("credentials expire: "+prefix, func(t *testing.T) {
			t.Parallel()
			topic := "shop." + prefix
			mock.admin(t, "topic create "+topic)
			sidecar := harness.StartSidecar(t, mock, options)
			producer := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{})
			var want []string
			harness.Eventually(t, "sessions to be renewed with new credentials", func() bool {
				want = append(want, fmt.Sprint(len(want)))
				harness.MustSend(t, producer, topic, want[len(want)-1])
				time.Sleep(50 * time.Millisecond) // a light load
				return mock.acceptedWith(prefix) >= 3 && sidecar.Metrics().Sum("weir_upstream_reauthentications_total") >= 2
			})
			harness.CheckInOrder(t, harness.WaitRecords(t, sidecar, topic, len(want)), want)
		})
	}

	t.Run("doctor", func(t *testing.T) {
		t.Parallel()
		doctor := func(options harness.SidecarOptions, flags string, wants ...string) {
			t.Helper()
			checkOutput(t, weirIn(t, harness.NewSidecar(t, mock, options).Dir, options.Env, "doctor "+flags), 1, wants...)
		}
		mock.admin(t, "topic create seen")
		mock.admin(t, "cluster acl add limited --operation describe --topic seen")
		limited := awsKeys("AKIA-limited", authtest.SecretOf("AKIA-limited"))
		doctor(iam(limited...), "--topic hidden --group ledger --transactional-id till",
			"kafka-cluster:WriteData on", "kafka-cluster:ReadData on", "kafka-cluster:DescribeTopicDynamicConfiguration on",
			"fail  topic hidden: the sidecar may not see it", "kafka-cluster:DescribeTopic on", "kafka-cluster:DescribeClusterDynamicConfiguration on",
			"kafka-cluster:AlterGroup on", "kafka-cluster:DescribeGroup on", "kafka-cluster:AlterTransactionalId on",
			"kafka-cluster:DescribeTransactionalId on", "kafka-cluster:WriteDataIdempotently on")
		doctor(iam(awsKeys("AKIA-shop", "wrong")...), "", "X-Amz-Signature is wrong", "kafka-cluster:Connect")
		doctor(iam(), "", "there are no credentials to present", "give the process an IAM role")
		doctor(oauth("other", extensions), "", "403", "correct upstream.sasl.oauth")
		doctor(oauth("kafka", ""), "", "logicalCluster and identityPoolId are missing")
		doctor(oauth("kafka", extensions), "--group ledger", "the role DeveloperRead")
		doctor(harness.SidecarOptions{Env: trust, Upstream: "tls: {}\nsasl: {mechanism: PLAIN, username: $ConnectionString, password: '" + connectionString + "'}"},
			"--topic seen --group ledger", "the claim Send", "Azure Event Hubs Data Receiver")
		checkOutput(t, weirIn(t, t.TempDir(), slices.Concat(trust, limited), "topic list --tls --mechanism aws_msk_iam --bootstrap "+string(mock.Addr)), 0, "seen")
	})
}

func TestInitForAVendorNamesNoOutsideAddress(t *testing.T) {
	t.Parallel()
	for _, vendor := range []string{"msk", "confluent", "eventhubs", "redpanda"} {
		dir := t.TempDir()
		checkOutput(t, weirIn(t, dir, nil, "init --for "+vendor), 0, "set upstream.brokers to")
		written, err := os.ReadFile(filepath.Join(dir, "proxy.yaml"))
		if err != nil || !strings.Contains(string(written), `brokers: ["127.0.0.1:1"]`) {
			t.Errorf("%s: %v\n%s", vendor, err, written)
		}
	}
	checkOutput(t, weirIn(t, t.TempDir(), nil, "init --for kinesis"), 2, "is not one of")
}
