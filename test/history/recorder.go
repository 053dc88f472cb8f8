package history

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
)

const (
	// blockBytes is how much of a partition's events stays in memory before it is compressed and written.
	blockBytes = 64 << 10
	// keptBreaches of each flaw bound the memory of a check in which everything is wrong.
	keptBreaches = 100
)

// Recorder keeps a history that is too long for memory. It is safe for concurrent use.
//
// Events that name a topic go to a file, in blocks of one partition each, and are checked one partition
// at a time. So every event about a value must name the value's topic and partition. The others, which
// are the ends of transactions, the switches and the faults, stay in memory.
type Recorder struct {
	began time.Time

	mu         sync.Mutex
	latest     time.Duration // no two events have the same time, so it orders those of different parts
	general    []Event
	partitions map[partition]*recording
	counts     map[Kind]int
	file       *os.File
	size       int64
	err        error // of the first write that failed
	compressor *zstd.Encoder
	expander   *zstd.Decoder
}

// recording is one partition's events, in their order: those of its blocks, and then those of its tail.
type recording struct {
	blocks []block
	tail   []byte
	events int
}

type block struct {
	at   int64
	size int
}

// NewRecorder begins a history now, in an empty file that the caller closes.
func NewRecorder(file *os.File) (*Recorder, error) {
	compressor, errCompressor := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	expander, errExpander := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	return &Recorder{
		began: time.Now(), partitions: map[partition]*recording{}, counts: map[Kind]int{},
		file: file, compressor: compressor, expander: expander,
	}, cmp.Or(errCompressor, errExpander)
}

// Elapsed is the time since the history began.
func (r *Recorder) Elapsed() time.Duration { return time.Since(r.began) }

// Add records an event, at the present time.
func (r *Recorder) Add(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = max(r.latest+time.Microsecond, r.Elapsed().Truncate(time.Microsecond))
	e.At = r.latest
	r.counts[e.Kind]++
	if e.Topic == "" {
		r.general = append(r.general, e)
		return
	}
	p := r.partitions[e.partition()]
	if p == nil {
		p = &recording{}
		r.partitions[e.partition()] = p
	}
	p.tail = appendEvent(p.tail, &e)
	p.events++
	if len(p.tail) >= blockBytes {
		r.writeTail(p)
	}
}

func (r *Recorder) writeTail(p *recording) {
	compressed := r.compressor.EncodeAll(p.tail, nil)
	_, err := r.file.WriteAt(compressed, r.size)
	r.err = cmp.Or(r.err, err)
	p.blocks = append(p.blocks, block{r.size, len(compressed)})
	p.tail = p.tail[:0]
	r.size += int64(len(compressed))
}

// Count returns how many events of a kind there have been.
func (r *Recorder) Count(kind Kind) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[kind]
}

// General returns the events that name no topic, which the caller must not change.
func (r *Recorder) General() []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.general)
}

// Partition returns the events of one partition.
func (r *Recorder) Partition(topic string, index int32) ([]Event, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.read(partition{topic, index}, nil)
}

// read reuses room.
func (r *Recorder) read(from partition, room []Event) ([]Event, error) {
	p := r.partitions[from]
	if p == nil || r.err != nil {
		return nil, r.err
	}
	events := slices.Grow(room[:0], p.events)
	var compressed, expanded []byte
	for _, b := range p.blocks {
		compressed = slices.Grow(compressed[:0], b.size)[:b.size]
		_, err := r.file.ReadAt(compressed, b.at)
		if err == nil {
			expanded, err = r.expander.DecodeAll(compressed, expanded[:0])
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s at byte %d: %w", r.file.Name(), b.at, err)
		}
		events = decodeEvents(events, expanded, from)
	}
	return decodeEvents(events, p.tail, from), nil
}

// Check is [Check] for the recorded history. It returns the earliest breaches of each flaw, and the number of all.
func (r *Recorder) Check() (earliest []Breach, total int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := newChecker()
	collect := func() {
		total += len(c.breaches)
		earliest = inOrderOfTime(append(earliest, c.breaches...))
		kept := map[Flaw]int{}
		earliest = slices.Clone(slices.DeleteFunc(earliest, func(b Breach) bool {
			kept[b.Flaw]++
			return kept[b.Flaw] > keptBreaches
		}))
		c.breaches = nil
	}
	c.checkPart(r.general)
	var events []Event
	for _, p := range slices.SortedFunc(maps.Keys(r.partitions), partition.compare) {
		if events, err = r.read(p, events); err != nil {
			return nil, 0, err
		}
		c.checkPart(events)
		collect()
	}
	c.checkAbsent()
	collect()
	return earliest, total, nil
}

// texts lists the fields of text that a block holds. The topic is the same throughout a block.
func (e *Event) texts() [9]*string {
	return [...]*string{(*string)(&e.Kind), &e.Actor, &e.Group, &e.Txn, &e.Cluster, &e.Key, &e.Value, &e.MessageID, &e.Error}
}

// appendEvent writes the time in microseconds, the offset, whether it is a copy, and each text after its length.
func appendEvent(to []byte, e *Event) []byte {
	to = binary.AppendVarint(to, e.At.Microseconds())
	to = binary.AppendVarint(to, e.Offset)
	var copied int64
	if e.Copy {
		copied = 1
	}
	to = binary.AppendVarint(to, copied)
	for _, text := range e.texts() {
		to = binary.AppendVarint(to, int64(len(*text)))
		to = append(to, *text...)
	}
	return to
}

// decodeEvents trusts its input, which is either the tail or has passed zstd's checksum.
func decodeEvents(to []Event, encoded []byte, of partition) []Event {
	all, at := string(encoded), 0 // the events' texts share this one copy
	number := func() int64 {
		n, size := binary.Varint(encoded[at:])
		at += size
		return n
	}
	for at < len(encoded) {
		e := Event{Topic: of.topic, Partition: of.index}
		e.At = time.Duration(number()) * time.Microsecond
		e.Offset = number()
		e.Copy = number() == 1
		for _, text := range e.texts() {
			size := int(number())
			*text = all[at : at+size]
			at += size
		}
		to = append(to, e)
	}
	return to
}
