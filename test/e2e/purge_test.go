package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
)

// purgeRule sets aside the records that lack the header "ok", and spools the others in an outage.
const purgeRule = "records: {require_headers: [ok]}\non_invalid: dead_letter\non_exhausted: spool\nretry: {attempts: 1, deadline: 25s}"

func purgeRecord(topic, key, value string, valid bool) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "trace", Value: fmt.Appendf(nil, "header of %.40s", value)}}}
	if valid {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: "ok"})
	}
	return r
}

// purgeFilesWith lists the files in a sidecar's data folder that hold text.
func purgeFilesWith(sidecar *harness.Sidecar, text string) (found []string) {
	_ = filepath.WalkDir(sidecar.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

func purgeExpectErased(t *testing.T, sidecar *harness.Sidecar, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if found := purgeFilesWith(sidecar, text); found != nil {
			t.Errorf("%q is still in %v", text, found)
		}
	}
}

func purgeRefuseWrites(relay *harness.Relay) {
	relay.OnProduce(func(harness.Request) harness.Fault { return harness.Refuse(kerr.NotEnoughReplicas) })
}

func purgeAllowWrites(relay *harness.Relay) {
	relay.OnProduce(func(harness.Request) harness.Fault { return harness.Pass })
}

func TestPurgeDuringAnOutageSparesTheSpool(t *testing.T) {
	dlqEachStore(t, func(t *testing.T, storeConfig string) {
		cluster := harness.SharedBroker(t)
		topic, relay := harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: purgeRule, Config: storeConfig})
		purgeRefuseWrites(relay)
		dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, "a", "spooled", true))
		id := dlqFirstID(t, sidecar)
		dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, "a", "invalid", false), purgeRecord(topic, "b", "invalid", false))

		dlqRun(t, 0, dlqArgs(sidecar.Admin, "purge --all --dry-run"), "Would purge 2 records", "--include-outbox")
		dlqRun(t, 1, dlqArgs(sidecar.Admin, "purge --key a --yes"), "Purged 1 record", "in the outbox", id)
		all := dlqRun(t, 0, dlqArgs(sidecar.Admin, "purge --all --yes"), "Purged 1 record", "--include-outbox")
		if told := strings.Contains(all.Stderr, "BGREWRITEAOF"); told != (storeConfig != "") {
			t.Errorf("of Redis's files the purge says: %s", all.Stderr)
		}
		for _, chosen := range []string{id, "--state outbox", "--reason spooled"} {
			dlqRun(t, 1, dlqArgs(sidecar.Admin, "purge --yes "+chosen), "Purged 0 records", "--include-outbox", id)
		}
		purgeAllowWrites(relay)
		sidecar.DLQ("drain")
		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), []string{"spooled"})
	})
}

func TestPurgeByKeyLeavesNothingInAnyFile(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic, relay := harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
	// Neither the webhook nor the dead-letter topic takes anything, so notices and copies wait.
	harness.CreateNamedTopic(t, cluster, topic+"-dead", 1, 1)
	rule := purgeRule + "\nnotify: {url: 'http://" + harness.FreeAddr(t) + "'}\ndead_letter_topic: " + topic + "-dead"
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: rule})
	relay.OnProduce(func(r harness.Request) harness.Fault {
		if r.Contains(dlq.CopyIDHeader) {
			return harness.Refuse(kerr.NotEnoughReplicas)
		}
		return harness.Pass
	})
	const key = "customer-7"
	// This one keeps the payload file from being deleted or emptied.
	dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, "customer-8", "kept"+strings.Repeat(".", 100<<10), false))
	sidecar.WaitLog("the outbox cannot deliver") // so the other copies wait behind that one's, and are not sent with it
	dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, "customer-8", "kept too", false), purgeRecord(topic, key, "secret, shared", false),
		purgeRecord(topic, key, "secret, delivered after a split", true))
	dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, key, "secret, before its mend", false))

	var mended struct{ ID string }
	file := filepath.Join(t.TempDir(), "mended.jsonl")
	for _, line := range sidecar.DLQ("export", "--key", key, "--state", "dead").Lines() {
		if strings.Contains(line, "before its mend") {
			line = strings.ReplaceAll(strings.ReplaceAll(line, "before its mend", "history"), `"key":"trace"`, `"key":"ok"`)
			harness.WriteFile(t, file, line)
			if err := json.Unmarshal([]byte(line), &mended); err != nil {
				t.Fatal(err)
			}
		}
	}
	sidecar.DLQ("import", file)
	sidecar.DLQ("replay", "--yes", mended.ID)
	harness.Eventually(t, "the split record to be delivered", func() bool { return sidecar.DLQ("list", "--json", "--reason", "split").Stdout == "" })
	if purgeFilesWith(sidecar, "secret, before its mend") == nil {
		t.Fatal("the search finds nothing before the purge")
	}

	dlqRun(t, 0, dlqArgs(sidecar.Admin, "purge --yes --key "+key), "Purged 4 records") // a dead letter, history, and two copies
	purgeExpectErased(t, sidecar, "secret", key)
	hash, audit := fmt.Sprintf("%x", sha256.Sum256([]byte(key))), sidecar.DLQ("audit", "--json").Stdout
	if strings.Count(audit, hash) != 2 || strings.Contains(audit+sidecar.Log(), key) || sidecar.LogLines("action=purge", hash) == nil {
		t.Errorf("the audit log is:\n%s", audit)
	}
	sidecar.Restart()
	if left := sidecar.DLQ("export", "--state", "dead,outbox,replayed").Stdout; strings.Count(left, `"value":"kept`) != 4 || strings.Contains(left, key) {
		t.Errorf("want two dead letters and their copies, got %.2000s", left)
	}
}

func TestPurgeOfAFleetErasesCompressedBatchesAndDeliveredRecords(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic, relay := harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
	var pods [3]*harness.Sidecar
	for i := range pods {
		pods[i] = harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: purgeRule})
		dlqSend(t, pods[i], harness.Franz, purgeRecord(topic, "other", strings.Repeat("kept", 10<<10), false))
	}
	batch := harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Compression: "zstd", Records: []*kgo.Record{
		purgeRecord(topic, "customer-7", strings.Repeat("secret", 50), false), purgeRecord(topic, "other", "kept", false),
	}}.Bytes()
	const batchHeader = 61
	compressed := string(batch[batchHeader:])
	for _, pod := range []*harness.Sidecar{pods[0], pods[2]} {
		harness.Dial(t, addressesShown(t, pod)[1]).Produce(topic, 0, batch)
	}
	purgeRefuseWrites(relay)
	dlqSend(t, pods[1], harness.Franz, purgeRecord(topic, "customer-7", "secret, delivered", true))
	purgeAllowWrites(relay)
	pods[1].DLQ("drain")
	if purgeFilesWith(pods[0], compressed) == nil || purgeFilesWith(pods[1], "secret") == nil {
		t.Fatal("the search finds nothing before the purge")
	}

	dlqRun(t, 0, dlqArgs(pods[0].Admin+","+pods[1].Admin, "purge --key customer-7 --yes"), "Purged 1 record")
	pods[2].Kill()
	dlqRun(t, 0, []string{"purge", "--key", "customer-7", "--yes", "--config", pods[2].ConfigFile}, "Purged 1 record")
	for _, pod := range pods {
		purgeExpectErased(t, pod, compressed, "secret", "customer-7")
	}
	dlqExpectPending(t, pods[0], 2)
}

func TestCopiesThatPileUpLeaveRoomForAnOutage(t *testing.T) {
	dlqEachStore(t, func(t *testing.T, storeConfig string) {
		cluster := harness.SharedBroker(t)
		topic, copies, relay := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
		storeConfig = "store: {max_bytes: 1MiB, " + strings.TrimPrefix(storeConfig, "store: {")
		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{
			Rule:   strings.Replace(purgeRule, "on_exhausted: spool", "on_exhausted: dead_letter", 1) + "\ndead_letter_topic: " + copies,
			Config: strings.TrimSuffix(strings.TrimSuffix(storeConfig, "}"), ", ") + "}",
		})
		purgeRefuseWrites(relay)
		conn := harness.Dial(t, addressesShown(t, sidecar)[1])
		addressesMetadata(conn, 12, topic)
		fill := func(valid bool) (stored int) {
			batch := harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Records: []*kgo.Record{purgeRecord(topic, "k", strings.Repeat("x", 50<<10), valid)}}
			for stored < 30 && conn.Produce(topic, 0, batch.Bytes()).ErrorCode == 0 {
				stored++
			}
			return stored
		}
		invalid, outage := fill(false), fill(true)
		if invalid != 5 || outage != 7 { // up to a half, and then up to seven eighths
			t.Fatalf("the store took %d invalid records with their copies and then %d of an outage, want 5 and 7", invalid, outage)
		}
		sidecar.WaitLog("copies for a dead-letter topic are postponed")
		purgeAllowWrites(relay)
		harness.WaitRecords(t, cluster, copies, invalid+outage)
		sidecar.DLQ("drain")
		if got := len(harness.ReadTopic(t, cluster, copies)); got != invalid+outage {
			t.Errorf("%d dead letters have %d copies", invalid+outage, got)
		}
	})
}
