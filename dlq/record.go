package dlq

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/weirmq/weir/internal/store"
)

// RecordID names one record, across splits, replays and imports. IDs sort in the order of storing.
type RecordID struct {
	Source  store.EntryID
	Ordinal int32
}

func (id RecordID) String() string { return id.Source.String() + "-" + strconv.Itoa(int(id.Ordinal)) }

// Compare orders IDs.
func (id RecordID) Compare(other RecordID) int {
	return cmp.Or(id.Source.Compare(other.Source), cmp.Compare(id.Ordinal, other.Ordinal))
}

// ParseRecordID reads what String wrote.
func ParseRecordID(text string) (RecordID, error) {
	entry, number, _ := strings.Cut(strings.TrimSpace(text), "-")
	source, errSource := store.ParseEntryID(entry)
	ordinal, errOrdinal := strconv.ParseUint(number, 10, 31)
	if errSource != nil || errOrdinal != nil || source == (store.EntryID{}) {
		return RecordID{}, badRequest("%.60q is not a record's ID; 'weir dlq list' shows them, such as 0sf2m8k4xq7c1v9t3b5g-0", text)
	}
	return RecordID{Source: source, Ordinal: int32(ordinal)}, nil
}

// MarshalText implements encoding.TextMarshaler.
func (id RecordID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *RecordID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseRecordID(string(text))
	return err
}

// The states as users see them.
var stateNames = map[store.State]string{store.Outbox: "outbox", store.Dead: "dead", store.Replayed: "replayed"}

// Story says where a record was going, and why it is stored.
type Story struct {
	ID        RecordID  `json:"id,omitzero"`
	State     string    `json:"state"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Team      string    `json:"team"`
	Client    string    `json:"client"`
	Reason    string    `json:"reason"`
	Error     string    `json:"error"`
	Attempts  int32     `json:"attempts"`
	Time      time.Time `json:"time"`
	InDoubt   bool      `json:"in_doubt"`

	Replays int32     `json:"replays,omitempty"`
	Changed time.Time `json:"changed,omitzero"`  // when its state last changed, if it has
	SentTo  string    `json:"sent_to,omitempty"` // the other topic that a replay chose
	Group   string    `json:"group,omitempty"`   // that failed on it
	Offset  *int64    `json:"offset,omitempty"`  // at which it did
	// Undecodable says why the batch's records cannot be read. The batch then counts as one record.
	Undecodable string `json:"undecodable,omitempty"`
}

func newStory(m *store.Meta, index int) Story {
	own := m.Own()
	s := Story{
		ID: RecordID{m.Source(), m.Ordinal(index)}, State: stateNames[m.State], Topic: own.Topic, Partition: own.Index,
		Team: m.Team, Client: m.Client, Reason: string(m.Reason), Error: m.Error, Attempts: m.Attempts,
		Time: m.Time.UTC(), InDoubt: m.InDoubt, Replays: m.Replays,
	}
	if m.Changed.After(m.Time) {
		s.Changed = m.Changed.UTC()
	}
	if m.Home != nil && m.State != store.Dead {
		s.SentTo = m.Partition.Topic
	}
	if m.Consumed != nil {
		s.Group, s.Offset = m.Consumed.Group, &m.Consumed.Offset
	}
	return s
}

// Record is a whole record. As JSON it is one line of an export.
type Record struct {
	Story
	Timestamp   int64    `json:"timestamp"` // the producer's, in milliseconds
	Compression string   `json:"compression,omitempty"`
	Key         Data     `json:"key"`
	Headers     []Header `json:"headers"`
	Value       Data     `json:"value"`
	Batch       []byte   `json:"batch,omitempty"` // as it came, if it is undecodable
}

// Header is one of a record's headers. Keys may repeat.
type Header struct {
	Key   Data `json:"key"`
	Value Data `json:"value"`
}

// Summary is a record as a list shows it.
type Summary struct {
	Story
	Bytes   int  `json:"bytes"`   // of key, headers and value
	Key     Data `json:"key"`     // cut to maxListedKey
	Preview Data `json:"preview"` // the value, cut to maxPreview
}

const (
	maxListedKey = 1024
	maxPreview   = 128
)

// Data is bytes that JSON carries without loss: null, a string if they are text, or else {"base64": "..."}.
type Data []byte

// IsText reports whether d is UTF-8 with no control characters but those that texts and logs have.
func (d Data) IsText() bool {
	for _, b := range d {
		if b < ' ' && b != '\n' && b != '\r' && b != '\t' && b != '\x1b' {
			return false
		}
	}
	return utf8.Valid(d)
}

// cut copies at most size bytes, and does not end inside a character.
func (d Data) cut(size int) Data {
	if len(d) <= size {
		return bytes.Clone(d)
	}
	end := size
	for end > size-utf8.UTFMax && !utf8.RuneStart(d[end]) {
		end--
	}
	return bytes.Clone(d[:end])
}

type binaryData struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (d Data) MarshalJSON() ([]byte, error) {
	switch {
	case d == nil:
		return []byte("null"), nil
	case d.IsText():
		return marshalPlain(string(d))
	}
	return json.Marshal(binaryData{d})
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Data) UnmarshalJSON(raw []byte) error {
	switch raw[0] {
	case 'n':
		*d = nil
		return nil
	case '"':
		var text string
		err := json.Unmarshal(raw, &text)
		// The decoder turns half a surrogate pair into U+FFFD without a word.
		if n := strings.Count(text, "\ufffd"); n > 0 && n > bytes.Count(raw, []byte("\ufffd"))+bytes.Count(bytes.ToLower(raw), []byte(`\ufffd`)) {
			return errors.New(`a string has half of a \u surrogate pair; write such bytes as {"base64": "..."}`)
		}
		*d = append(Data{}, text...)
		return err
	}
	var binary binaryData
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&binary); err != nil || binary.Base64 == nil {
		return fmt.Errorf(`%.40s is not null, a string or valid {"base64": "..."}; JSON goes inside a string`, raw)
	}
	*d = binary.Base64
	return nil
}

// marshalPlain leaves <, > and & as they are, for people who edit the result.
func marshalPlain[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// WriteJSONLine writes one line of JSON in which whatever a terminal would act on or hide is escaped.
func WriteJSONLine[T any](w io.Writer, value T) error {
	line, err := marshalPlain(value)
	if err != nil {
		return err
	}
	hidden := func(r rune) bool { return r >= 0x7f && !strconv.IsGraphic(r) }
	var escaped []byte
	for at := bytes.IndexFunc(line, hidden); at >= 0; at = bytes.IndexFunc(line, hidden) {
		r, size := utf8.DecodeRune(line[at:])
		escaped, line = append(escaped, line[:at]...), line[at+size:]
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	if escaped != nil {
		line = append(escaped, line...)
	}
	_, err = w.Write(append(line, '\n'))
	return err
}
