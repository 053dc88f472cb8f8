package log

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/wire"
)

func TestJitterSpreadsRollsBeforeTheSegmentAge(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.SegmentAge, c.SegmentJitter = 100*time.Second, 50*time.Second })
	ages := map[time.Duration]bool{}
	f.put("k=v")
	for range 20 {
		began, segments := f.now, len(f.files(logSuffix))
		for len(f.files(logSuffix)) == segments {
			f.now = f.now.Add(time.Second)
			f.put("k=v")
		}
		age := f.now.Sub(began)
		if age <= 50*time.Second || age > 101*time.Second {
			t.Fatalf("a segment was closed after %v", age)
		}
		ages[age] = true
	}
	if len(ages) < 10 {
		t.Errorf("20 segments were closed at only these ages: %v", ages)
	}
}

func TestAFullIndexStartsASegment(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.IndexIntervalBytes, c.IndexBytes = 0, 5*offsetEntryBytes })
	f.fill(18)
	same(t, "segments", len(f.files(logSuffix)), 3)
}

func TestDeletedSegmentsWaitOutTheirDelay(t *testing.T) {
	f := newFixture(t, smallSegments, func(c *Config) { c.FileDeleteDelay = time.Minute })
	f.fill(36)
	f.ok(f.AdvanceStart(12, f.now))
	f.ok(f.Maintain(f.now.Add(59 * time.Second)))
	same(t, "segments", len(f.files(logSuffix)), 2)
	same(t, "files that wait", len(f.files(deletedSuffix)), 1)
	f.ok(f.Maintain(f.now.Add(time.Minute)))
	same(t, "files after the delay", len(f.files(deletedSuffix)), 0)

	f.ok(f.AdvanceStart(24, f.now))
	f.killAndRestart()
	same(t, "files after a restart", len(f.files(deletedSuffix)), 0)
	same(t, "the start", f.Offsets().Start, 24)
}

func TestCompactedSegmentsWaitOutTheirDelay(t *testing.T) {
	f := newFixture(t, compacted, func(c *Config) { c.FileDeleteDelay = time.Minute })
	f.fill(24)
	f.clean()
	same(t, "files that wait", len(f.files(deletedSuffix)), 2)
	f.now = f.now.Add(30 * time.Second)
	f.fill(1)
	f.clean()
	later := len(f.files(deletedSuffix)) - 2
	f.ok(f.Maintain(f.now.Add(30 * time.Second)))
	if left := len(f.files(deletedSuffix)); left == 0 || left != later {
		t.Errorf("%d files are left, and the second pass replaced %d", left, later)
	}
	f.killAndRestart()
	f.wantRecords(ToEnd, "24:key=value 0024")
}

func TestCompressionLevelsAndTheDecompressedLimit(t *testing.T) {
	var text strings.Builder
	for i := range 20_000 {
		text.WriteString(time.Duration(i * i).String())
	}
	for _, codec := range []string{"gzip", "lz4", "zstd"} {
		size := func(gzip, lz4, zstd int) int64 {
			f := newFixture(t, func(c *Config) { c.Compression, c.GzipLevel, c.LZ4Level, c.ZstdLevel = codec, gzip, lz4, zstd })
			f.put("k=" + text.String())
			same(t, "records", len(f.consume(ToEnd)), 1)
			return f.Size()
		}
		if quick, thorough := size(1, 9, -5), size(9, 17, 22); thorough >= quick {
			t.Errorf("%s: %d bytes at a low level, and %d at the highest", codec, quick, thorough)
		}
	}
	f := newFixture(t, func(c *Config) { c.MaxRecordBytes = 1000 })
	large := f.batch("k=" + text.String())
	f.add(large)
	_, err := f.try(edited(large, func(h *wire.BatchHeader, _ []wire.Record) { h.Attributes |= int16(wire.CodecGzip) }))
	wantCode(t, err, kerr.InvalidRecord)
}
