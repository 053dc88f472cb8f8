package store

import (
	"encoding/binary"
	"time"
)

// Run names Count records of one source, whose ordinals follow each other from First.
type Run struct {
	Source       EntryID
	First, Count int32
}

// AppendRun adds a run to a list, and lengthens the last one instead if it can.
func AppendRun(runs []Run, run Run) []Run {
	if n := len(runs); n > 0 && runs[n-1].Source == run.Source && runs[n-1].First+runs[n-1].Count == run.First {
		runs[n-1].Count += run.Count
		return runs
	}
	return append(runs, run)
}

// AppendRuns adds the names of the entry's first count records to a list.
func (m *Meta) AppendRuns(runs []Run, count int32) []Run {
	if m.Ordinals == nil {
		return AppendRun(runs, Run{Source: m.Source(), Count: count})
	}
	for _, ordinal := range m.Ordinals[:min(int(count), len(m.Ordinals))] {
		runs = AppendRun(runs, Run{Source: m.Source(), First: ordinal, Count: 1})
	}
	return runs
}

// NewRunsNote encodes a note that names records: version u8 | runs.
func NewRunsNote(key string, runs []Run) Note {
	return Note{Key: key, Body: appendRuns([]byte{Format1}, runs)}
}

// DecodeRunsNote reads what NewRunsNote wrote.
func DecodeRunsNote(note Note) ([]Run, error) {
	f := readFields(note.Body)
	runs := f.runs()
	return runs, f.end("list of records")
}

// idTimeBytes is the part of an ID that holds its time. The rest is its process's.
const idTimeBytes = 7

// appendRuns takes about four bytes for a run, since neighbours mostly come from one process at nearly one time.
//
//	count | (2 × microseconds since the last source's + 1 if its process is another | [process 5] | first | count)...
func appendRuns(b []byte, runs []Run) []byte {
	b = appendNumbers(b, int64(len(runs)))
	var last EntryID
	for _, run := range runs {
		step, process := 2*(run.Source.Time().UnixMicro()-last.Time().UnixMicro()), run.Source[idTimeBytes:]
		if string(process) == string(last[idTimeBytes:]) {
			b = binary.AppendVarint(b, step)
		} else {
			b = append(binary.AppendVarint(b, step+1), process...)
		}
		b = appendNumbers(b, int64(run.First), int64(run.Count))
		last = run.Source
	}
	return b
}

func (f *fields) runs() []Run {
	runs := make([]Run, f.count())
	var last EntryID
	for i := range runs {
		step := f.number()
		source := FirstEntryID(time.UnixMicro(last.Time().UnixMicro() + step>>1))
		process := last[idTimeBytes:]
		if step&1 != 0 {
			process = f.take(len(process))
		}
		copy(source[idTimeBytes:], process)
		runs[i], last = Run{Source: source, First: f.int32(), Count: f.int32()}, source
	}
	return runs
}
