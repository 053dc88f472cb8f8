package history

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func newRecorder(t testing.TB) *Recorder {
	file, err := os.Create(filepath.Join(t.TempDir(), "history"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	r, err := NewRecorder(file)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func flaws(breaches []Breach) (all []Flaw) {
	for _, breach := range breaches {
		all = append(all, breach.Flaw)
	}
	return all
}

func checkRecorded(t testing.TB, r *Recorder) []Flaw {
	breaches, total, err := r.Check()
	if err != nil || total != len(breaches) {
		t.Fatalf("got %d of %d breaches, and the error %v", len(breaches), total, err)
	}
	return flaws(breaches)
}

// recordRun has two groups read what 8 producers write to each partition. The log of the last one is passed through tamper.
func recordRun(r *Recorder, partitions, records int, tamper func(log []string) []string) {
	for p := range int32(partitions) {
		log := make([]string, records)
		for i := range log {
			log[i] = fmt.Sprintf("%d-%d", p, i)
			r.Add(Event{Kind: Send, Actor: fmt.Sprint("producer ", i%8), Topic: "topic", Partition: p, Value: log[i]})
			r.Add(Event{Kind: Ack, Topic: "topic", Partition: p, Offset: -1, Value: log[i]})
		}
		if int(p) == partitions-1 {
			log = tamper(log)
		}
		for _, e := range []Event{{Kind: Read, Actor: "one", Group: "one"}, {Kind: Read, Actor: "two", Group: "two"}, {Kind: Logged}} {
			for offset, value := range log {
				e.Topic, e.Partition, e.Offset, e.Value = "topic", p, int64(offset), value
				r.Add(e)
			}
		}
	}
}

func TestRecorderFindsOneFlawAmongManyBlocks(t *testing.T) {
	for want, tamper := range map[Flaw]func([]string) []string{
		Vanished:  func(log []string) []string { return slices.Delete(log, 700, 701) },
		Duplicate: func(log []string) []string { return append(log, log[3]) },
		Reordered: func(log []string) []string {
			log[700], log[708] = log[708], log[700]
			return log
		},
	} {
		r := newRecorder(t)
		recordRun(r, 2, 2000, tamper)
		if got := checkRecorded(t, r); !slices.Equal(got, []Flaw{want}) || r.size == 0 {
			t.Errorf("got %q with %d bytes on disk, want %q", got, r.size, want)
		}
	}
}

func TestRecorderReportsADamagedFile(t *testing.T) {
	r := newRecorder(t)
	recordRun(r, 1, 2000, slices.Clip)
	if _, err := r.file.WriteAt([]byte("damage"), r.size/2); err != nil {
		t.Fatal(err)
	}
	if _, _, err := r.Check(); err == nil {
		t.Error("the check passes")
	}
}

// An hour at 20,000 records a second gives each of 200 partitions 360,000. Time grows with the partitions, and memory does not.
func BenchmarkPartitionOfAnHour(b *testing.B) {
	r := newRecorder(b)
	recordRun(r, 1, 360_000, slices.Clip)
	for b.Loop() {
		if got := checkRecorded(b, r); got != nil {
			b.Fatal(got)
		}
	}
	b.ReportMetric(float64(r.size)/1e6, "MB-on-disk")
}
