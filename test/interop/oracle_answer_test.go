//go:build interop

package interop

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// answer holds every field of a response by its path, such as Topics[a].Partitions[0].ErrorCode.
type answer map[string]string

// Fields whose value each broker picks for itself. Only whether one is set is compared.
var ownChoice = []string{
	"Host", "Port", "ClusterID", "TopicID", "ProducerID", "MemberID", "LeaderID",
	"FinalizedFeaturesEpoch", "Dir", "TotalBytes", "UsableBytes", "LogAppendTime", "StartTimestamp",
}

// Text for people, which is not compared. The broker's own tests check that it names the cause.
var prose = []string{"ErrorMessage", "AcknowledgeErrorMessage", "Documentation"}

// Fields that name an element of a list, so that the list's order does not matter.
var naming = []string{"Topic", "Partition", "Name", "ResourceName", "Group", "GroupID", "Key", "TransactionalID"}

func describe(response kmsg.Response, now time.Time) answer {
	a := answer{}
	a.add("", "", reflect.ValueOf(response), now)
	return a
}

func (a answer) add(path, name string, v reflect.Value, now time.Time) {
	if slices.Contains(prose, name) || name == "UnknownTags" {
		return
	}
	switch {
	case v.Kind() == reflect.Pointer && v.IsNil():
		a[path] = "null"
	case v.Kind() == reflect.Pointer:
		a.add(path, name, v.Elem(), now)
	case slices.Contains(ownChoice, name) && !v.IsZero() && !v.CanInt(), slices.Contains(ownChoice, name) && v.CanInt() && v.Int() >= 0:
		a[path] = "set"
	case strings.HasSuffix(name, "ErrorCode") && v.Int() != 0:
		a[path] = kerr.TypedErrorForCode(int16(v.Int())).Message
	case strings.HasSuffix(name, "Timestamp") && v.CanInt() && v.Int() > 0:
		a[path] = minutesFrom(now, v.Int())
	case name == "RecordBatches" || name == "Records":
		a[path] = describeBatches(v.Bytes(), now)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			a.add(strings.TrimPrefix(path+"."+field.Name, "."), field.Name, value, now)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		seen := map[string]int{}
		for i := range v.Len() {
			key := elementName(v.Index(i), i)
			if seen[key]++; seen[key] > 1 {
				key = fmt.Sprintf("%s#%d", key, seen[key])
			}
			a.add(path+"["+key+"]", name, v.Index(i), now)
		}
	case v.Kind() == reflect.String:
		a[path] = fmt.Sprintf("%q", v)
	default:
		a[path] = fmt.Sprint(v)
	}
}

func elementName(element reflect.Value, position int) string {
	if api, ok := element.Interface().(kmsg.ApiVersionsResponseApiKey); ok {
		return kmsg.NameForKey(api.ApiKey)
	}
	if strings.HasSuffix(element.Type().Name(), "EntryEntity") { // a part of a quota's entity
		return element.FieldByName("Type").String()
	}
	for _, name := range naming {
		if field := reflect.Indirect(element.FieldByName(name)); field.IsValid() {
			return fmt.Sprint(field)
		}
	}
	return fmt.Sprint(position)
}

// minutesFrom is coarse enough for the timestamps that a broker sets itself.
func minutesFrom(now time.Time, millis int64) string {
	return fmt.Sprintf("now%+.0fm", time.UnixMilli(millis).Sub(now).Round(10*time.Minute).Minutes())
}

func describeBatches(encoded []byte, now time.Time) string {
	described := []string{}
	for len(encoded) > 0 {
		var b kmsg.RecordBatch
		if b.ReadFrom(encoded) != nil {
			break // a client ignores the part of a batch that a size limit cut off
		}
		described = append(described, fmt.Sprintf("offsets %d+%d leader epoch %d attributes %#x producer epoch %d sequence %d at %s",
			b.FirstOffset, b.NumRecords, b.PartitionLeaderEpoch, b.Attributes, b.ProducerEpoch, b.FirstSequence, minutesFrom(now, b.MaxTimestamp)))
		encoded = encoded[12+b.Length:]
	}
	return fmt.Sprintf("%q", described)
}

// has reports whether any field of this name has this value.
func (a answer) has(name, value string) bool {
	for path, got := range a {
		if (path == name || strings.HasSuffix(path, "."+name)) && strings.Trim(got, `"`) == value {
			return true
		}
	}
	return false
}
