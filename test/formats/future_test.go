package formats

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc64"
	"maps"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/test/harness"
)

var (
	saysNewer   = regexp.MustCompile(`((newer|later) release|newer than this release).*; run|(newer|later) release.*: run`)
	firstNumber = regexp.MustCompile(`\d+`)
)

// releasesAhead takes a fixture past today's formats, which may be newer than its own.
const releasesAhead = 10

// A raise makes a file look as if a later release had written it.
type raise func(t *testing.T, path string)

func raiseText(t *testing.T, path string) {
	text := readFile(t, path)
	at := firstNumber.FindStringIndex(text)
	version, err := strconv.Atoi(text[at[0]:at[1]])
	must(t, err)
	harness.WriteFile(t, path, text[:at[0]]+strconv.Itoa(version+releasesAhead)+text[at[1]:])
}

func raiseByte(t *testing.T, path string) {
	harness.WriteFile(t, path, string(raised([]byte(readFile(t, path)))))
}

func raised(content []byte) []byte {
	content[0] += releasesAhead
	return content
}

func raiseSnapshot(t *testing.T, path string) {
	raiseByte(t, path)
	metaPath := filepath.Join(filepath.Dir(path), "meta.json")
	var meta map[string]json.RawMessage
	must(t, json.Unmarshal([]byte(readFile(t, metaPath)), &meta))
	sum, err := json.Marshal(binary.BigEndian.AppendUint64(nil, crc64.Checksum([]byte(readFile(t, path)), crc64.MakeTable(crc64.ECMA))))
	must(t, err)
	meta["CRC"] = sum
	text, err := json.Marshal(meta)
	must(t, err)
	harness.WriteFile(t, metaPath, string(text))
}

func raiseRaftEntry(t *testing.T, path string) {
	msgpack := new(codec.MsgpackHandle)
	msgpack.TimeNotBuiltin = true
	editBolt(t, path, func(tx *bbolt.Tx) {
		logs := tx.Bucket([]byte("logs"))
		cursor := logs.Cursor()
		for key, value := cursor.Last(); key != nil; key, value = cursor.Prev() {
			var entry raft.Log
			must(t, codec.NewDecoderBytes(bytes.Clone(value), msgpack).Decode(&entry))
			if entry.Type == raft.LogCommand && entry.Data != nil {
				entry.Data = raised(entry.Data)
				var changed []byte
				must(t, codec.NewEncoderBytes(&changed, msgpack).Encode(&entry))
				must(t, logs.Put(key, changed))
				return
			}
		}
		t.Fatal("the log has no command")
	})
}

func raiseIndex(t *testing.T, path string) {
	editBolt(t, path, func(tx *bbolt.Tx) {
		info, key := tx.Bucket([]byte("info")), []byte("format")
		must(t, info.Put(key, binary.BigEndian.AppendUint64(nil, binary.BigEndian.Uint64(info.Get(key))+1)))
	})
}

// find returns the last file in dir that matches pattern.
func find(t *testing.T, dir, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(found) == 0 {
		t.Fatalf("the fixture has no %s", pattern)
	}
	return found[len(found)-1]
}

// checkRefused runs a command, which must fail, name what it refuses, and change nothing in dir.
func checkRefused(t *testing.T, command harness.Command, dir, what string) {
	t.Helper()
	before := readFolder(t, dir)
	result := harness.Run(t, command)
	if result.Code == 0 || !saysNewer.MatchString(result.Stderr) || !strings.Contains(result.Stderr, what) {
		t.Errorf("want %s refused as newer; got status %d and:\n%s", what, result.Code, result.Stderr)
	}
	after := readFolder(t, dir)
	names := maps.Clone(before)
	maps.Copy(names, after)
	for name := range names {
		old, existed := before[name]
		if now, exists := after[name]; now != old || exists != existed {
			t.Errorf("%s was changed", name)
		}
	}
}

func TestNewerFilesAreRefusedUntouched(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		archive, file, named string
		raise                raise
	}{
		{brokerArchive, "identity.json", "identity.json", raiseText},
		{brokerArchive, "controller/raft.db", "controller's log", raiseRaftEntry},
		{brokerArchive, "controller/snapshots/*/state.bin", "snapshot", raiseSnapshot},
		{brokerArchive, "weir.clean-stop", "weir.clean-stop", raiseText},
		{brokerArchive, "ledger-1/partition.metadata", "ledger-1/partition.metadata", raiseText},
		{brokerArchive, "ledger-1/weir.checkpoint", "ledger-1/weir.checkpoint", raiseByte},
		{sidecarArchive, "cluster.json", "cluster.json", raiseText},
		{sidecarArchive, "ports.json", "ports.json", raiseText},
		{sidecarArchive, "store/index.db", "index.db", raiseIndex},
		{sidecarArchive, "store/payloads/*.pay", ".pay", raiseByte},
	} {
		t.Run(filepath.Base(c.file), func(t *testing.T) {
			t.Parallel()
			cluster := harness.NewBrokers(t, 1, brokerOptions)
			command, dir := cluster.Broker(1).Command, cluster.Broker(1).DataDir
			if c.archive == sidecarArchive {
				sidecar := newSidecar(t, cluster, smallStore)
				command, dir = sidecar.Command, sidecar.DataDir
			}
			newest.unpack(t, c.archive).writeTo(t, dir)
			c.raise(t, find(t, dir, c.file))
			checkRefused(t, command, dir, c.named)
		})
	}
}

func TestNewerDevPlanIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	files{"brokers/plan.json": `{"format": 2, "brokers": [{}]}`}.writeTo(t, dir)
	args := []string{"dev", "--listen", harness.FreeAddr(t), "--admin", harness.FreeAddr(t), "--data-dir", dir}
	checkRefused(t, harness.Command{Path: harness.Binary(t), Args: args}, dir, "plan.json")
}

func TestNewerRedisIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	redis, archive := startRedis(t), newest.unpack(t, redisArchive)
	redis.load(archive[dumpFile])
	sidecar := newSidecar(t, harness.Addr(harness.FreeAddr(t)), redis.config)
	refuse := func(what string) {
		t.Helper()
		before := redis.dump()
		checkRefused(t, sidecar.Command, sidecar.DataDir, what)
		if redis.dump() != before {
			t.Errorf("Redis was changed although the %s is newer", what)
		}
	}
	owner := filepath.Join(sidecar.DataDir, ownerFile)
	raiseText(t, harness.WriteFile(t, owner, archive[ownerFile]))
	refuse(ownerFile)

	harness.WriteFile(t, owner, archive[ownerFile])
	must(t, redis.HIncrBy(t.Context(), keyPrefix+"state", "format", 1).Err())
	refuse("namespace")
}

func TestNewerExportIsRefusedWhole(t *testing.T) {
	t.Parallel()
	sidecar := newSidecar(t, harness.Addr(harness.FreeAddr(t)), smallStore)
	sidecar.Restart()
	dir := t.TempDir()
	file := harness.WriteFile(t, filepath.Join(dir, exportFile), readFile(t, newest.path(exportFile))+`{"parts":[],"format":2}`)
	checkRefused(t, harness.Command{Path: harness.Binary(t), Args: []string{"dlq", "import", file, "--admin", sidecar.Admin}}, dir, "line 6")
	if stored := sidecar.DLQ("export").Stdout; stored != "" {
		t.Errorf("the store took:\n%s", stored)
	}
}

// A coordinator's records may reach a broker by replication, so they stop only their own partition.
func TestNewerCoordinatorRecordsAreNotLoaded(t *testing.T) {
	t.Parallel()
	cluster := harness.NewBrokers(t, 1, brokerOptions)
	broker := cluster.Broker(1)
	newest.unpack(t, brokerArchive).writeTo(t, broker.DataDir)
	values := map[string][]byte{}
	for _, partition := range []string{"__consumer_offsets-0", "__transaction_state-0"} {
		values[partition] = raiseLastRecord(t, find(t, broker.DataDir, partition+"/*.log"))
	}
	cluster.Start()
	broker.WaitLog("version 5", "run the release that wrote it")
	broker.WaitLog("version 2", "newer release")

	conn := harness.Dial(t, broker.Addr)
	if harness.Call[*kmsg.OffsetFetchResponse](conn, &kmsg.OffsetFetchRequest{Version: 7, Group: "auditors"}).ErrorCode == 0 {
		t.Error("the group is served")
	}
	start := &kmsg.InitProducerIDRequest{Version: 1, TransactionalID: new("settlement"), TransactionTimeoutMillis: 1000}
	if harness.Call[*kmsg.InitProducerIDResponse](conn, start).ErrorCode == 0 {
		t.Error("the transactional ID is served")
	}
	stop(t, broker.Process)
	for partition, value := range values {
		// Compaction may have moved it.
		kept := false
		for _, content := range readFolder(t, filepath.Join(broker.DataDir, partition)) {
			kept = kept || strings.Contains(content, string(value))
		}
		if !kept {
			t.Errorf("%s has lost the newer record", partition)
		}
	}
}

// raiseLastRecord raises the int16 that begins the first value in a segment's last batch, and returns that value.
func raiseLastRecord(t *testing.T, path string) []byte {
	t.Helper()
	const lengthEnd = 12
	segment := []byte(readFile(t, path))
	var last []byte
	for rest := segment; len(rest) > 0; rest = rest[len(last):] {
		last = rest[:lengthEnd+binary.BigEndian.Uint32(rest[lengthEnd-4:])]
	}
	var batch kmsg.RecordBatch
	var record kmsg.Record
	must(t, batch.ReadFrom(last))
	must(t, record.ReadFrom(batch.Records))
	value := last[bytes.LastIndex(last, record.Value):][:len(record.Value)]
	value[1]++
	copy(last, harness.SealBatch(last))
	harness.WriteFile(t, path, string(segment))
	return value
}
