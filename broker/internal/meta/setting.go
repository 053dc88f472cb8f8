package meta

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Values maps settings' keys to their text.
type Values map[string]string

// Scope says when a broker setting can be changed, and for whom.
type Scope string

// The scopes, as spelled in a field's live tag.
const (
	AtStart     Scope = ""
	PerBroker   Scope = "broker"
	ClusterWide Scope = "cluster"
)

// Setting describes one field of TopicConfig, GroupConfig or BrokerConfig.
type Setting struct {
	Key string
	// Inherits is the broker setting that gives a topic setting its default, if any.
	Inherits *Setting
	// Default is nil where the default depends on the cluster, as Doc then explains.
	Default *string
	Scope   Scope
	Doc     string

	field    reflect.StructField
	forTopic bool // the field is TopicConfig's
}

// TopicSettings and BrokerSettings list every setting, by key.
var TopicSettings, BrokerSettings = readSettings()

// SettingList is sorted by key.
type SettingList []*Setting

// Find returns nil for an unknown key.
func (l SettingList) Find(key string) *Setting {
	i, found := slices.BinarySearchFunc(l, key, func(s *Setting, key string) int { return cmp.Compare(s.Key, key) })
	if !found {
		return nil
	}
	return l[i]
}

func readSettings() (topic, broker SettingList) {
	read := func(field reflect.StructField) *Setting {
		s := &Setting{Key: field.Tag.Get("key"), Scope: Scope(field.Tag.Get("live")), Doc: field.Tag.Get("doc"), field: field}
		if text, ok := field.Tag.Lookup("def"); ok {
			s.Default = &text
		}
		return s
	}
	for field := range reflect.TypeFor[BrokerConfig]().Fields() {
		broker = append(broker, read(field))
	}
	for field := range reflect.TypeFor[TopicConfig]().Fields() {
		s := read(field)
		s.Scope, s.forTopic = cmp.Or(s.Scope, PerBroker), true
		if key := field.Tag.Get("broker"); key != "" {
			inherited := *s
			inherited.Key = key
			s.Inherits = &inherited
			broker = append(broker, &inherited)
		}
		topic = append(topic, s)
	}
	byKey := func(a, b *Setting) int { return cmp.Compare(a.Key, b.Key) }
	slices.SortFunc(topic, byKey)
	slices.SortFunc(broker, byKey)
	return topic, broker
}

// Type returns the type that DescribeConfigs reports.
func (s *Setting) Type() kmsg.ConfigType {
	switch s.field.Type.Kind() {
	case reflect.Bool:
		return kmsg.ConfigTypeBoolean
	case reflect.String:
		return kmsg.ConfigTypeString
	case reflect.Int16:
		return kmsg.ConfigTypeShort
	case reflect.Int32:
		return kmsg.ConfigTypeInt
	case reflect.Int64:
		return kmsg.ConfigTypeLong
	case reflect.Float64:
		return kmsg.ConfigTypeDouble
	}
	return kmsg.ConfigTypeList
}

// ListedIfSet reports that DescribeConfigs shows s only for a topic that sets it.
func (s *Setting) ListedIfSet() bool { return s.field.Tag.Get("listed") != "" }

// maxValueBytes leaves room for a throttle that lists every replica of a large topic.
const maxValueBytes = 256 << 10

// Check returns text in its canonical spelling, or says why it is no value for s.
func (s *Setting) Check(text string) (string, error) {
	if len(text) > maxValueBytes {
		return "", fmt.Errorf("the value for %s is %d bytes long; the limit is %d", s.Key, len(text), maxValueBytes)
	}
	canonical, err := s.parse(strings.TrimSpace(text), reflect.New(s.field.Type).Elem())
	if err != nil {
		return "", fmt.Errorf("invalid value %.100q for %s: %w", text, s.Key, err)
	}
	return canonical, nil
}

// listValue is a field that is given as a list separated by commas.
type listValue interface{ setList(items []string) error }

func (s *Setting) parse(text string, into reflect.Value) (canonical string, err error) {
	switch field := into.Addr().Interface().(type) {
	case *bool:
		text = strings.ToLower(text)
		if text != "true" && text != "false" {
			return "", errors.New("it must be true or false")
		}
		*field = text == "true"
		return text, s.checkChoices(text)
	case *string:
		*field = text
		return text, s.checkChoices(text)
	case *OffsetReset:
		return text, field.set(text)
	case *float64:
		*field, err = strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(*field) {
			return "", errors.New("it must be a number")
		}
		return text, s.checkRange(*field)
	case *Principals:
		*field = nil
		for principal := range strings.SplitSeq(text, ";") {
			principal = strings.TrimSpace(principal)
			if strings.HasPrefix(principal, "User:") {
				*field = append(*field, principal)
			} else if principal != "" {
				return "", errors.New("it must be a list such as User:admin;User:ops")
			}
		}
	case *[]string:
		*field = SplitList(text)
		return strings.Join(*field, ","), s.checkChoices(*field...)
	case listValue:
		items := SplitList(text)
		return strings.Join(items, ","), field.setList(items)
	default:
		return s.parseInteger(text, into)
	}
	return text, nil
}

func (s *Setting) parseInteger(text string, into reflect.Value) (string, error) {
	n, err := strconv.ParseInt(text, 10, into.Type().Bits())
	if err != nil {
		return "", fmt.Errorf("it must be a whole number that fits in %d bits", into.Type().Bits())
	}
	switch {
	case into.Type() != reflect.TypeFor[time.Duration]():
		into.SetInt(n)
	case n > math.MaxInt64/int64(time.Millisecond):
		into.SetInt(math.MaxInt64)
	default:
		into.SetInt(n * int64(time.Millisecond))
	}
	return strconv.FormatInt(n, 10), s.checkRange(float64(n))
}

func (s *Setting) checkChoices(given ...string) error {
	choices := SplitList(s.field.Tag.Get("oneof"))
	if len(choices) > 0 && slices.ContainsFunc(given, func(item string) bool { return !slices.Contains(choices, item) }) {
		if len(choices) == 1 {
			return fmt.Errorf("it must be %s. %s", choices[0], s.Doc)
		}
		return fmt.Errorf("it must be one of %s", strings.Join(choices, ", "))
	}
	return nil
}

func (s *Setting) checkRange(n float64) error {
	if excluded, err := strconv.ParseFloat(s.field.Tag.Get("not"), 64); err == nil && n == excluded {
		return fmt.Errorf("it must not be %v", excluded)
	}
	least, most := s.field.Tag.Get("min"), s.field.Tag.Get("max")
	if bound, err := strconv.ParseFloat(least, 64); err == nil && n < bound {
		return fmt.Errorf("it must be at least %s", least)
	}
	if bound, err := strconv.ParseFloat(most, 64); err == nil && n > bound {
		return fmt.Errorf("it must be at most %s", most)
	}
	return nil
}

// SplitList splits a list's text at its commas, dropping blanks and empty items.
func SplitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// CleanupPolicy says what happens to a log's old records.
type CleanupPolicy struct{ Delete, Compact bool }

func (p *CleanupPolicy) setList(items []string) error {
	*p = CleanupPolicy{Delete: slices.Contains(items, "delete"), Compact: slices.Contains(items, "compact")}
	if slices.ContainsFunc(items, func(item string) bool { return item != "delete" && item != "compact" }) {
		return errors.New("it must be delete, compact, or both with a comma between")
	}
	return nil
}

// ThrottledReplicas is a set of one topic's replicas.
type ThrottledReplicas struct {
	all    bool
	listed map[[2]int32]bool
}

// Has reports whether the set holds the given partition's replica on the given broker.
func (t ThrottledReplicas) Has(partition, broker int32) bool {
	return t.all || t.listed[[2]int32{partition, broker}]
}

func (t *ThrottledReplicas) setList(items []string) error {
	*t = ThrottledReplicas{all: slices.Equal(items, []string{"*"})}
	if t.all || len(items) == 0 {
		return nil
	}
	t.listed = make(map[[2]int32]bool, len(items))
	for _, item := range items {
		left, right, _ := strings.Cut(item, ":")
		partition, err1 := strconv.ParseUint(left, 10, 31)
		broker, err2 := strconv.ParseUint(right, 10, 31)
		if err1 != nil || err2 != nil {
			return errors.New("it must be a list such as 0:1,0:2 (partition:broker), or * alone")
		}
		t.listed[[2]int32{int32(partition), int32(broker)}] = true
	}
	return nil
}

// AddressLimits holds a number for each of some IP addresses, which are spelled as a socket reports them.
type AddressLimits map[string]int32

func (l *AddressLimits) setList(items []string) error {
	*l = AddressLimits{}
	for _, item := range items {
		colon := strings.LastIndexByte(item, ':')
		address, err1 := netip.ParseAddr(strings.Trim(item[:max(colon, 0)], "[] "))
		limit, err2 := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
		if err1 != nil || err2 != nil {
			return errors.New("it must be a list such as 10.0.0.7:500,[::1]:20 (address:count); names are not looked up")
		}
		(*l)[address.Unmap().String()] = int32(limit)
	}
	return nil
}
