package formats

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/test/harness"
)

// firstSet was written by the first release.
const firstSet fixtures = "testdata/1"

// crowdLanes is enough for a migration to take many commits.
const crowdLanes = 20_000

// crowdedFolder returns the first release's sidecar folder with many more lane records, of which every other one has expired.
func crowdedFolder(t *testing.T) files {
	dir := t.TempDir()
	firstSet.unpack(t, sidecarArchive).writeTo(t, dir)
	renewFolder(t, dir)
	editBolt(t, indexPath(dir), func(tx *bbolt.Tx) {
		for id := range int64(crowdLanes) {
			lane := store.Lane{Key: store.LaneKey{Partition: store.Partition{Topic: "crowd"}, ProducerID: id}, Changed: time.Now()}
			if id%2 == 0 {
				lane.Changed = recordTime
			}
			must(t, tx.Bucket([]byte("lanes")).Put(store.AppendLaneKey(nil, lane.Key), store.AppendLane(nil, &lane)))
		}
	})
	return readFolder(t, dir)
}

func indexPath(dataDir string) string { return filepath.Join(dataDir, "store", "index.db") }

// migration is how far a stopped sidecar's index has come.
type migration struct {
	format         uint64
	lanes, indexed int
	indexing       bool
}

// readMigration also checks the file's structure, and that it is in one format or the other.
func readMigration(t *testing.T, dataDir string) (m migration) {
	t.Helper()
	db, err := bbolt.Open(indexPath(dataDir), 0o600, &bbolt.Options{ReadOnly: true})
	must(t, err)
	defer db.Close()
	must(t, db.View(func(tx *bbolt.Tx) error {
		for err := range tx.Check() {
			t.Error(err)
		}
		info, days := tx.Bucket([]byte("info")), tx.Bucket([]byte("lane_days"))
		m.format, m.indexing = binary.BigEndian.Uint64(info.Get([]byte("format"))), info.Get([]byte("unindexed_lanes")) != nil
		m.lanes = tx.Bucket([]byte("lanes")).Stats().KeyN
		if (days != nil) != (m.format == store.Format2) {
			t.Fatalf("the index has format %d, and only some of its buckets", m.format)
		}
		if days != nil {
			m.indexed = days.Stats().KeyN
		}
		return nil
	}))
	return m
}

// untilChanged returns as soon as the index's meta pages differ from before, which a commit's last write brings about.
func untilChanged(t *testing.T, sidecar *harness.Sidecar, before []byte) {
	t.Helper()
	for deadline := time.Now().Add(harness.Patience); bytes.Equal(metaPages(t, sidecar.DataDir), before); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) || !sidecar.Running() {
			t.Fatalf("the index does not change:\n%s", sidecar.Log())
		}
	}
}

func metaPages(t *testing.T, dataDir string) []byte {
	t.Helper()
	f, err := os.Open(indexPath(dataDir))
	must(t, err)
	defer f.Close()
	pages := make([]byte, 2*os.Getpagesize())
	_, err = f.ReadAt(pages, 0)
	must(t, err)
	return pages
}

func TestMigrationSurvivesKills(t *testing.T) {
	t.Parallel()
	cluster := harness.NewBrokers(t, 1, brokerOptions)
	firstSet.unpack(t, brokerArchive).writeTo(t, cluster.Broker(1).DataDir)
	cluster.Start()
	relay, folder := harness.StartRelay(t, cluster), crowdedFolder(t)
	relay.Down()
	sidecar := newSidecar(t, relay, smallStore)

	// Around the commit that raises the format. Each try starts from format 1, and the first shows how long it takes to get there.
	const tries = 20
	var took time.Duration
	formats := map[uint64]int{}
	for try := range tries {
		folder.writeTo(t, sidecar.DataDir)
		before, start := metaPages(t, sidecar.DataDir), time.Now()
		sidecar.Launch()
		if try == 0 {
			untilChanged(t, sidecar, before)
			took = time.Since(start)
		} else {
			time.Sleep(took * time.Duration(try) * 3 / (2 * tries))
		}
		sidecar.Kill()
		formats[readMigration(t, sidecar.DataDir).format]++
		if try%5 == 0 { // a tool finishes what the sidecar began
			checkLetters(t, harness.MustWeir(t, "dlq", "export", "--config", sidecar.ConfigFile), embedded, "outbox")
		}
	}
	t.Logf("kills that left each format: %v", formats)

	// Then among the commits that index and expire the lane records, until those are done.
	const fresh = crowdLanes/2 + 1
	for kills := 0; ; kills++ {
		m := readMigration(t, sidecar.DataDir)
		if m.lanes < fresh {
			t.Fatalf("after %d kills, lane records are missing: %+v", kills, m)
		}
		if m.format == store.Format2 && !m.indexing && m.lanes == m.indexed && m.lanes < fresh+10 {
			t.Logf("%d more kills", kills)
			break
		}
		before := metaPages(t, sidecar.DataDir)
		sidecar.Launch()
		untilChanged(t, sidecar, before)
		time.Sleep(time.Duration(kills) * 7 * time.Millisecond)
		sidecar.Kill()
	}
	sidecar.Restart()
	checkCustody(t, cluster, relay, sidecar, embedded)
}

func TestFirstReleaseRefusesAMigratedStoreUntouched(t *testing.T) {
	t.Parallel()
	released := harness.ReleasedBinary(t)
	sidecar := newSidecar(t, harness.Addr(harness.FreeAddr(t)), smallStore)
	firstSet.unpack(t, sidecarArchive).writeTo(t, sidecar.DataDir)
	sidecar.Restart()
	stop(t, sidecar.Process)
	if !strings.Contains(sidecar.Log(), "upgrading the store") {
		t.Error("the log does not tell of the upgrade")
	}
	sidecar.Path = released
	checkRefused(t, sidecar.Command, sidecar.DataDir, "index.db has format 2")
}
