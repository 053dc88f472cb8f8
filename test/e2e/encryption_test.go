package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const encryptionRule = "records: {require_headers: [ok]}\non_invalid: dead_letter\ndedupe: {key: true}\nretry: {attempts: 1, deadline: 50ms}\n" +
	"notify: {url: 'http://127.0.0.1:1/'}"

var encryptionKeys = [...]string{strings.Repeat("0a", 32), strings.Repeat("1b", 32), strings.Repeat("2c", 32)}

func encryptionExpectNowhere(t *testing.T, dirs []string, secrets ...string) {
	t.Helper()
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path)
			for _, secret := range secrets {
				if bytes.Contains(data, []byte(secret)) {
					t.Errorf("%q is in %s", secret, path)
				}
			}
			return nil
		})
	}
}

// One outage sees a store get its first key, a rotation, wrong keys, a move to Redis and another rotation.
func TestEncryptionThroughEveryChangeOfKeyAndStore(t *testing.T) {
	t.Parallel()
	cluster, redis := harness.SharedBroker(t), harness.StartRedis(t)
	topic, relay := harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: encryptionRule})
	plainConfig, _ := os.ReadFile(sidecar.ConfigFile)
	configure := func(store string) { harness.WriteFile(t, sidecar.ConfigFile, string(plainConfig)+store) }
	writeKeys := func(keys ...string) {
		harness.WriteFile(t, filepath.Join(sidecar.Dir, "store.key"), strings.Join(keys, "\n"))
	}
	keysShow := func(text string) {
		t.Helper()
		harness.Eventually(t, "weir store keys shows "+text, func() bool {
			return strings.Contains(harness.MustWeir(t, "store", "keys", "--admin", sidecar.Admin).Stdout, text)
		})
	}
	var values, secrets []string
	var sent []*kgo.Record
	send := func(stage string) {
		key := "secret-key-" + stage
		values = append(values, "secret-value-"+stage)
		sent = append(sent, purgeRecord(topic, key, values[len(values)-1], true))
		for _, r := range sent { // all but the last are duplicates
			dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, string(r.Key), string(r.Value), true))
		}
		dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, key, "secret-invalid-"+stage, false))
		if hash := sha256.Sum256([]byte(topic + "\x00" + key)); len(values) > 1 {
			secrets = append(secrets, string(hash[:16]))
		}
		sidecar.DLQ("export", "--key", key)
		secrets = append(secrets, fmt.Sprintf("%x", sha256.Sum256([]byte(key))), "secret-", "lacks the header")
	}
	purgeRefuseWrites(relay)
	send("plain")

	sidecar.Kill()
	writeKeys(encryptionKeys[0])
	configure("store: {key_file: store.key}\n")
	sidecar.Restart()
	send("first")
	sidecar.WaitLog("every stored entry is encrypted")
	encryptionExpectNowhere(t, []string{sidecar.DataDir}, secrets...)

	writeKeys(encryptionKeys[1], encryptionKeys[0])
	keysShow("not needed")
	send("second")
	sidecar.Kill()

	writeKeys(encryptionKeys[0])
	for command, code := range map[string]int{"proxy": 2, "doctor": 1} {
		if r := harness.Weir(t, command, "--config", sidecar.ConfigFile); r.Code != code || !strings.Contains(r.Stdout+r.Stderr, "store.key lacks") {
			t.Errorf("weir %s with the old key alone: %+v", command, r)
		}
	}
	configure("")
	dlqRun(t, 2, []string{"list", "--config", sidecar.ConfigFile}, "store.key_file is not set")

	writeKeys(encryptionKeys[1])
	configure("store: {key_file: store.key, redis: '" + redis.URL + "'}\n")
	sidecar.Restart()
	send("shared")
	writeKeys(encryptionKeys[2], encryptionKeys[1])
	keysShow("not needed")
	writeKeys(encryptionKeys[2])
	dlqRun(t, 0, []string{"export", "--config", sidecar.ConfigFile}, "secret-invalid-plain", "secret-invalid-shared", "lacks the header")

	purgeAllowWrites(relay)
	sidecar.DLQ("drain")
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), values)
	encryptionExpectNowhere(t, []string{sidecar.DataDir, redis.Dir}, secrets...)
}

func TestInitMakesAKeyOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ignored := harness.WriteFile(t, filepath.Join(dir, ".gitignore"), "*.log")
	var keys []string
	for _, team := range []string{"a", "b"} {
		_ = os.Remove(filepath.Join(dir, "proxy.yaml"))
		harness.MustWeir(t, "init", dir, "--brokers", "127.0.0.1:1", "--team", team)
		key, _ := os.ReadFile(filepath.Join(dir, "store.key"))
		keys = append(keys, string(key))
	}
	config, _ := os.ReadFile(filepath.Join(dir, "proxy.yaml"))
	patterns, _ := os.ReadFile(ignored)
	if len(keys[0]) != 65 || keys[0] != keys[1] || string(patterns) != "*.log\n/store.key\n" || !bytes.Contains(config, []byte("\n  key_file: store.key\n")) {
		t.Errorf("keys %q, .gitignore %q, and:\n%s", keys, patterns, config)
	}
}

// Rotations rewrite entries that the outbox is sending, and a damaged one is in their midst.
func TestRotatingUnderADrainDeliversEachRecordOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic, relay := harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
	sidecar := harness.NewSidecar(t, relay, harness.SidecarOptions{Rule: "retry: {attempts: 1, deadline: 50ms}", Config: "store: {key_file: store.key}"})
	keyFile := harness.WriteFile(t, filepath.Join(sidecar.Dir, "store.key"), encryptionKeys[0])
	sidecar.Restart()
	purgeRefuseWrites(relay)
	dlqSend(t, sidecar, harness.Franz, harness.Records(topic, "damaged")...)
	payloads, _ := filepath.Glob(filepath.Join(sidecar.DataDir, "store/payloads/*"))
	first, _ := os.ReadFile(payloads[0])
	values := harness.Numbered(strings.Repeat("x", 20_000), 200)
	for some := range slices.Chunk(values, 20) {
		dlqSend(t, sidecar, harness.Franz, harness.Records(topic, some...)...)
	}
	sidecar.Kill()
	all, _ := os.ReadFile(payloads[0])
	all[len(first)-50] ^= 1
	harness.WriteFile(t, payloads[0], string(all))
	sidecar.Restart()

	// Every write arrives and no response does, so each rewrite meets batches in doubt.
	relay.OnProduce(func(harness.Request) harness.Fault { return harness.LoseResponse })
	sidecar.WaitLog("damaged or was tampered with; it is now a dead letter")
	harness.WaitRecords(t, cluster, topic, 1)
	harness.WriteFile(t, keyFile, encryptionKeys[1]+"\n"+encryptionKeys[0])
	sidecar.WaitLog("encrypted stored entries with the first key")
	purgeAllowWrites(relay)
	sidecar.DLQ("drain")
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), values)
	dlqRun(t, 0, dlqArgs(sidecar.Admin, "list --json"), `"state":"dead"`, "cannot be sent")
	dlqRun(t, 0, dlqArgs(sidecar.Admin, "purge --all --yes"), "Purged 1 record")
}
