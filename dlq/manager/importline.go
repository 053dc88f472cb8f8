package manager

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy/mask"
)

// exportFormat is that of a line with no "format". A later one has to name itself.
const exportFormat = 1

// importLine is a Record that was read from a file.
type importLine struct {
	dlq.Record
	number int
	// given has the names of the line's fields. One that is absent leaves a stored record's as it is.
	given        map[string]bool
	hasTimestamp bool
	codec        wire.Codec
}

var codecs = map[string]wire.Codec{
	"": wire.CodecNone, "none": wire.CodecNone, "gzip": wire.CodecGzip, "snappy": wire.CodecSnappy, "lz4": wire.CodecLZ4, "zstd": wire.CodecZstd,
}

func parseImportLine(number int, text []byte) (line importLine, err error) {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return line, errors.New("it is not UTF-8 text; save the file as UTF-8")
	}
	if text[0] != '{' {
		return line, errors.New("it is not a JSON object; write one record on each line, as 'weir dlq export' does ('jq -c' can)")
	}
	if err := checkListLengths(text); err != nil {
		return line, err
	}
	// The outer fields hide those of Record, to tell a missing one from a zero or a null,
	// and to take numbers and times as other tools write them.
	var in struct {
		dlq.Record
		Format    json.RawMessage `json:"format"`
		Partition json.RawMessage `json:"partition"`
		Timestamp json.RawMessage `json:"timestamp"`
		Attempts  json.RawMessage `json:"attempts"`
		Replays   json.RawMessage `json:"replays"`
		Offset    json.RawMessage `json:"offset"`
		Time      string          `json:"time"`
		Changed   string          `json:"changed"`
		Value     json.RawMessage `json:"value"`
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	// Decoding goes on past an unknown field, so a newer line is told from a wrong one.
	err = decoder.Decode(&in)
	format := int32(exportFormat)
	badFormat := wholeNumber("format", in.Format, &format)
	switch {
	case badFormat == nil && format > exportFormat:
		return line, fmt.Errorf("it has format %d: it %w", format, store.ErrNewerFormat)
	case err != nil:
		return line, explainJSON(err)
	case badFormat != nil || format != exportFormat:
		return line, fmt.Errorf(`"format" is %.40s, not %d; it may be left out`, in.Format, exportFormat)
	case decoder.InputOffset() < int64(len(text)):
		return line, fmt.Errorf("text follows the record at column %d; write one record on each line, with no comma", decoder.InputOffset()+1)
	}
	given, err := fieldNames(text)
	if err != nil {
		return line, err
	}
	line = importLine{Record: in.Record, number: number, given: given, hasTimestamp: isGiven(in.Timestamp)}
	line.State, line.Reason, line.Compression = input.Keyword(line.State), input.Keyword(line.Reason), input.Keyword(line.Compression)
	line.Partition, line.Delivered = -1, nil
	if isGiven(in.Offset) {
		line.Offset = new(int64)
	}
	if err := cmp.Or(
		wholeNumber("partition", in.Partition, &line.Partition), wholeNumber("timestamp", in.Timestamp, &line.Timestamp),
		wholeNumber("attempts", in.Attempts, &line.Attempts), wholeNumber("replays", in.Replays, &line.Replays), wholeNumber("offset", in.Offset, line.Offset),
	); err != nil {
		return line, err
	}
	if in.Time != "" {
		line.Time, err = input.ParseTime(in.Time, time.UTC)
		if err != nil {
			return line, fmt.Errorf(`"time" is %.40q, not a time such as 2026-03-01T14:00:00Z; it may be left out`, in.Time)
		}
	}
	if in.Value != nil {
		if err := line.Value.UnmarshalJSON(in.Value); err != nil {
			return line, fmt.Errorf("value: %w", err)
		}
	}
	if line.ID == (dlq.RecordID{}) {
		return line, cmp.Or(line.checkComplete(), line.check())
	}
	return line, line.check()
}

// checkListLengths counts a line's headers and versions in no memory. Decoded, each can take a hundred times its text.
func checkListLengths(text []byte) error {
	if bytes.Count(text, []byte(",")) < wire.MaxRecordHeaders {
		return nil
	}
	var line struct{ Headers, Earlier []struct{} }
	var versions struct {
		Earlier []struct{ Headers []struct{} }
	}
	_ = json.Unmarshal(text, &line) // decoding the line reports its other faults
	if len(line.Earlier) > maxVersions {
		return errEarlier
	}
	if len(line.Headers) > wire.MaxRecordHeaders {
		return errTooManyHeaders
	}
	_ = json.Unmarshal(text, &versions)
	for _, v := range versions.Earlier {
		if len(v.Headers) >= wire.MaxRecordHeaders {
			return errEarlier
		}
	}
	return nil
}

func isGiven(raw json.RawMessage) bool { return raw != nil && string(raw) != "null" }

// wholeNumber reads 7, and also 7.0 and "7" as data frames and spreadsheets write it.
func wholeNumber[T int32 | int64](name string, raw json.RawMessage, into *T) error {
	if !isGiven(raw) {
		return nil
	}
	whole, fraction, _ := strings.Cut(strings.Trim(string(raw), `" `), ".")
	n, err := strconv.ParseInt(whole, 10, 64)
	*into = T(n)
	if err != nil || int64(*into) != n || strings.Trim(fraction, "0") != "" {
		return fmt.Errorf("%q is %.40s, not a whole number that fits", name, raw)
	}
	return nil
}

var (
	errNoPartition    = errors.New(`it needs a "partition" of 0 or more`)
	errEarlier        = fmt.Errorf(`"earlier" must have at most %d versions, as an export writes them; it may be left out`, maxVersions)
	errTooManyHeaders = fmt.Errorf("it has more than %d headers", wire.MaxRecordHeaders)
)

// checkComplete is for a line that has no stored record to fill it in.
func (l *importLine) checkComplete() error {
	switch {
	case !l.given["topic"]:
		return errors.New(`it has no "topic", and no "id" of a stored record`)
	case !l.given["partition"]:
		return errNoPartition
	case !l.given["value"] && l.DecodedValue == nil:
		return errors.New(`it has no "value"; write null for a tombstone`)
	}
	return nil
}

func (l *importLine) check() error {
	codec, knownCodec := codecs[l.Compression]
	l.codec = codec
	switch {
	case l.Masked || mask.Shows(new(l.wireRecord())):
		return errors.New("it is masked, and so not the record that was stored; export it again with an operator's token")
	case l.State == dlq.StateDelivered:
		return errors.New("it is only the receipt of a record that was delivered, and has nothing to import")
	case len(l.Earlier) > maxVersions || slices.ContainsFunc(l.Earlier, func(v dlq.Version) bool {
		return !wire.LegalTopicName(v.Topic) || len(v.Headers) >= wire.MaxRecordHeaders
	}):
		return errEarlier
	case l.given["topic"] && !wire.LegalTopicName(l.Topic):
		return fmt.Errorf(`"topic" is %.60q, which is not a topic's name`, l.Topic)
	case l.given["partition"] && l.Partition < 0:
		return errNoPartition
	case !knownCodec:
		return fmt.Errorf(`"compression" is %.20q, not one of none, gzip, snappy, lz4, zstd`, l.Compression)
	case l.Reason != "" && !slices.Contains(dlq.Reasons(), l.Reason):
		return fmt.Errorf(`"reason" is %.20q, not one of %s`, l.Reason, strings.Join(dlq.Reasons(), ", "))
	case l.State != "" && !slices.Contains(dlq.States(), l.State):
		return fmt.Errorf(`"state" is %.20q, not one of %s`, l.State, strings.Join(dlq.States(), ", "))
	case len(l.Team) > 255 || len(l.Principal) > 1024 || len(l.Client) > 1<<15 || len(l.Group) > 1<<15:
		return errors.New(`"team", "principal", "client" or "group" is too long`)
	case slices.ContainsFunc(l.Headers, func(h dlq.Header) bool { return h.Key == nil }):
		return errors.New(`a header has no "key"`)
	case l.Batch != nil && (l.Key != nil || l.Value != nil || len(l.Headers) > 0):
		return errors.New(`it has both "batch" and a key, value or header; remove "batch" to replace the batch with one record`)
	case l.Batch != nil:
		if _, rest, err := wire.ParseBatch(l.Batch); err != nil || len(rest) > 0 || wire.Batch(l.Batch).Count() < 1 {
			return errors.New(`"batch" is not one whole record batch`)
		}
	}
	return nil
}

// explainJSON puts the decoder's errors in the terms of the file.
func explainJSON(err error) error {
	var syntax *json.SyntaxError
	var wrongType *json.UnmarshalTypeError
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON does not end on this line; write one record on each line ('jq -c' can)")
	case errors.As(err, &syntax):
		return fmt.Errorf("bad JSON at column %d: %w", syntax.Offset, err)
	case errors.As(err, &wrongType):
		field := strings.NewReplacer("Record.", "", "Details.", "").Replace(wrongType.Field)
		return fmt.Errorf("%q cannot be the %s that it is; see the same field in an export", field, wrongType.Value)
	case strings.Contains(err.Error(), `unknown field "bytes"`) || strings.Contains(err.Error(), `unknown field "preview"`):
		return errors.New("it comes from 'weir dlq list', which cuts values short; use 'weir dlq export'")
	}
	return fmt.Errorf("%.200s", strings.TrimPrefix(err.Error(), "json: "))
}

func (l *importLine) wireRecord() wire.Record {
	return wire.Record{Timestamp: l.Timestamp, Key: l.Key, Value: l.Value, Headers: wireHeaders(l.Headers)}
}
