//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.yaml.in/yaml/v4"

	"github.com/weirmq/weir/test/harness"
)

// step is one line of a request list:
//
//	name | Api version or first-last | fields as YAML | save NAME=Field or until Field=VALUE
//
// Fields are kmsg's, with its defaults. $NAME is a value saved from an earlier
// answer. `until` repeats the request while a broker catches up with a change.
// A Produce request's Records are described by [batchSpec].
type step struct {
	line           int
	name           string
	key            kmsg.Key
	version        int16
	fields         any
	verb, lhs, rhs string
}

func readSteps(t *testing.T, file string) []step {
	t.Helper()
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	keys := map[string]kmsg.Key{}
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		keys[key.Name()] = key
	}
	var steps []step
	for i, line := range strings.Split(string(content), "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		columns := append(strings.Split(line, " | "), "", "", "")
		api, versions, _ := strings.Cut(columns[1], " ")
		from, to, _ := strings.Cut(versions, "-")
		first, _ := strconv.Atoi(from)
		last, badVersion := strconv.Atoi(cmp.Or(to, from))
		key, known := keys[api]
		s := step{line: i + 1, name: columns[0], key: key}
		if err := yaml.Unmarshal([]byte(columns[2]), &s.fields); err != nil || !known || badVersion != nil {
			t.Fatalf("%s:%d: want name | Api version | fields (%v)", file, s.line, err)
		}
		var operands string
		s.verb, operands, _ = strings.Cut(columns[3], " ")
		s.lhs, s.rhs, _ = strings.Cut(operands, "=")
		for s.version = int16(first); s.version <= int16(last); s.version++ {
			steps = append(steps, s)
		}
	}
	return steps
}

// session runs steps against one broker.
type session struct {
	t     *testing.T
	addr  string
	conn  *harness.Conn
	now   time.Time // the same for both brokers, so that their records are too
	saved map[string]reflect.Value
}

func newSession(t *testing.T, cluster *harness.Cluster, now time.Time) *session {
	return &session{t: t, addr: cluster.Bootstrap()[0], now: now, saved: map[string]reflect.Value{}}
}

// catchUp bounds the repeats of one step. Past it, the last answer is compared.
const catchUp = 20 * time.Second

func (s *session) run(st step) answer {
	request := st.key.Request()
	if err := s.fill(reflect.ValueOf(request).Elem(), st.fields); err != nil {
		return answer{"request": fmt.Sprintf("cannot be made for %s: %v", s.addr, err)}
	}
	request.SetVersion(st.version)
	for deadline := time.Now().Add(catchUp); ; time.Sleep(20 * time.Millisecond) {
		if s.conn == nil {
			s.conn = harness.Dial(s.t, s.addr)
		}
		response, err := s.conn.Try(request)
		if err != nil {
			s.conn = nil
			return answer{"connection": "closed"}
		}
		a := describe(response, s.now)
		busy := a.has("ErrorCode", kerr.CoordinatorLoadInProgress.Message) || a.has("ErrorCode", kerr.ConcurrentTransactions.Message)
		if (busy || st.verb == "until" && !a.has(st.lhs, st.rhs)) && time.Now().Before(deadline) {
			continue
		}
		if st.verb == "save" {
			s.saved[st.lhs] = firstField(reflect.ValueOf(response), st.rhs)
		}
		return a
	}
}

// fill sets a request's field, or the whole request, from decoded YAML.
func (s *session) fill(to reflect.Value, from any) error {
	if from == nil {
		return nil
	}
	if to.Kind() == reflect.Pointer {
		to.Set(reflect.New(to.Type().Elem()))
		return s.fill(to.Elem(), from)
	}
	switch from := from.(type) {
	case map[string]any:
		if to.Type() == reflect.TypeFor[[]byte]() {
			spec := batchSpec{ID: -1, Epoch: -1, Sequence: -1, Count: 1, Size: 8, Copies: 1}
			err := s.fill(reflect.ValueOf(&spec).Elem(), from)
			to.SetBytes(spec.encode(s.now))
			return err
		}
		if defaults, ok := to.Addr().Interface().(interface{ Default() }); ok {
			defaults.Default()
		}
		for name, value := range from {
			field := to.FieldByName(name)
			if !field.IsValid() {
				return fmt.Errorf("%v has no field %s", to.Type(), name)
			}
			if err := s.fill(field, value); err != nil {
				return err
			}
		}
	case []any:
		to.Set(reflect.MakeSlice(to.Type(), len(from), len(from)))
		for i, element := range from {
			if err := s.fill(to.Index(i), element); err != nil {
				return err
			}
		}
	case string:
		switch name, isSaved := strings.CutPrefix(from, "$"); {
		case isSaved && !s.saved[name].IsValid():
			return fmt.Errorf("no earlier answer gave %s", from)
		case isSaved:
			to.Set(s.saved[name])
		case to.Kind() == reflect.Array: // a topic ID that no topic has
			reflect.Copy(to, reflect.ValueOf(from))
		default:
			to.Set(reflect.ValueOf(from).Convert(to.Type()))
		}
	default:
		if to.Kind() == reflect.String {
			to.SetString(fmt.Sprint(from))
		} else {
			to.Set(reflect.ValueOf(from).Convert(to.Type()))
		}
	}
	return nil
}

func firstField(in reflect.Value, name string) reflect.Value {
	in = reflect.Indirect(in)
	switch {
	case in.Kind() == reflect.Slice && in.Len() > 0:
		return firstField(in.Index(0), name)
	case in.Kind() == reflect.Struct:
		if found := in.FieldByName(name); found.IsValid() {
			return reflect.Indirect(found)
		}
		for _, field := range in.Fields() {
			if found := firstField(field, name); found.IsValid() {
				return found
			}
		}
	}
	return reflect.Value{}
}

// batchSpec describes the records of one partition in a Produce request.
type batchSpec struct {
	ID            int64
	Epoch         int16
	Sequence      int32
	Count, Size   int // records, and bytes in each value
	Copies        int // batches
	Key, Codec    string
	Transactional bool
	Minutes       int // the timestamp, from now
	At            int // a position in the batch that is overwritten with Bytes
	Bytes         []byte
	Unsealed      bool // the CRC is left as it was before that
	Cut           int  // bytes missing at the end
}

func (b batchSpec) encode(now time.Time) []byte {
	batch := harness.Batch{
		ProducerID: b.ID, Epoch: b.Epoch, Sequence: b.Sequence, Transactional: b.Transactional,
		Compression: b.Codec, Timestamp: now.Add(time.Duration(b.Minutes) * time.Minute),
	}
	for range b.Count {
		record := harness.Records("", strings.Repeat("v", b.Size))[0]
		if b.Key != "" {
			record.Key = []byte(b.Key)
		}
		batch.Records = append(batch.Records, record)
	}
	encoded := batch.Bytes()
	copy(encoded[b.At:], b.Bytes)
	if !b.Unsealed {
		harness.SealBatch(encoded)
	}
	return []byte(strings.Repeat(string(encoded[:len(encoded)-b.Cut]), b.Copies))
}
