package meta

import (
	"cmp"
	"errors"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxGroupID is the length of the longest group ID, in bytes.
const MaxGroupID = math.MaxInt16

// GroupConfig holds the settings in force for one group. All can change while running. The tags are those of config.go;
// a setting with a broker tag has that setting's range and default.
type GroupConfig struct {
	ConsumerSessionTimeout    time.Duration `key:"consumer.session.timeout.ms" broker:"group.consumer.session.timeout.ms"`
	ConsumerHeartbeatInterval time.Duration `key:"consumer.heartbeat.interval.ms" broker:"group.consumer.heartbeat.interval.ms"`

	ShareSessionTimeout    time.Duration `key:"share.session.timeout.ms" broker:"group.share.session.timeout.ms"`
	ShareHeartbeatInterval time.Duration `key:"share.heartbeat.interval.ms" broker:"group.share.heartbeat.interval.ms"`
	ShareLockDuration      time.Duration `key:"share.record.lock.duration.ms" broker:"group.share.record.lock.duration.ms"`
	ShareDeliveryLimit     int32         `key:"share.delivery.count.limit" broker:"group.share.delivery.count.limit"`
	ShareMaxLocks          int32         `key:"share.partition.max.record.locks" broker:"group.share.partition.max.record.locks"`
	ShareOffsetReset       OffsetReset   `key:"share.auto.offset.reset" def:"latest" doc:"Where a share group starts in a topic that is new to it: latest, earliest, or by_duration:PT1H for an hour ago."`
	ShareIsolationLevel    string        `key:"share.isolation.level" def:"read_uncommitted" oneof:"read_uncommitted,read_committed" doc:"Whether a share group gets records of open and aborted transactions."`
	ShareRenew             bool          `key:"share.renew.acknowledge.enable" def:"true" doc:"Lets the members of a share group renew their locks."`
}

// ShareReadsCommitted reports whether the group's isolation level is read_committed.
func (c GroupConfig) ShareReadsCommitted() bool { return c.ShareIsolationLevel == "read_committed" }

// GroupSettings lists the settings of groups, by key.
var GroupSettings = readGroupSettings()

func readGroupSettings() (list SettingList) {
	for field := range reflect.TypeFor[GroupConfig]().Fields() {
		s := &Setting{Key: field.Tag.Get("key"), Scope: ClusterWide, Doc: field.Tag.Get("doc"), Default: new(field.Tag.Get("def")), field: field}
		s.Inherits = BrokerSettings.Find(field.Tag.Get("broker"))
		if s.Inherits != nil {
			s.Default, s.Doc, s.field.Tag = s.Inherits.Default, s.Inherits.Doc, s.Inherits.field.Tag
		}
		list = append(list, s)
	}
	slices.SortFunc(list, func(a, b *Setting) int { return cmp.Compare(a.Key, b.Key) })
	return list
}

// GroupLayers is BrokerLayers for a setting of a group with the given overrides.
func (img *Image) GroupLayers(s *Setting, overrides Values) []Layer {
	layers := img.TopicLayers(s, nil)
	if value, ok := overrides[s.Key]; ok {
		layers = slices.Insert(layers, 0, Layer{s.Key, value, kmsg.ConfigSourceGroupConfig})
	}
	return layers
}

// Group holds the settings of one group ID, which need not be in use.
type Group struct {
	Overrides Values
	config    GroupConfig
}

// GroupConfig returns the settings in force for a group.
func (img *Image) GroupConfig(id string) GroupConfig {
	if g := img.Groups[id]; g != nil {
		return g.config
	}
	return img.groupDefaults
}

// resolveGroup need not be repeated when broker settings change: those that groups inherit are set at the start.
func (img *Image) resolveGroup(overrides Values) (config GroupConfig) {
	for _, s := range GroupSettings {
		s.fill(reflect.ValueOf(&config), img.GroupLayers(s, overrides))
	}
	return config
}

func (img *Image) applyGroups(changes map[string]Values) {
	if len(changes) == 0 {
		return
	}
	img.Groups = cloned(img.Groups)
	for id, overrides := range changes {
		if len(overrides) == 0 {
			delete(img.Groups, id)
		} else {
			img.Groups[id] = &Group{Overrides: overrides, config: img.resolveGroup(overrides)}
		}
	}
}

func (img *Image) groupOverrides() map[string]Values {
	overrides := make(map[string]Values, len(img.Groups))
	for id, g := range img.Groups {
		overrides[id] = g.Overrides
	}
	return overrides
}

// OffsetReset is a value of share.auto.offset.reset.
type OffsetReset string

// The values besides by_duration.
const (
	ResetLatest   OffsetReset = "latest"
	ResetEarliest OffsetReset = "earliest"
)

// isoDuration matches the durations of ISO 8601 that Java reads, if they are not negative.
var isoDuration = regexp.MustCompile(`^by_duration:(?i:P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?)$`)

// Duration returns how far back by_duration goes, up to a century.
func (r OffsetReset) Duration() (d time.Duration, ok bool) {
	const century = 100 * 365 * 86400
	parts := isoDuration.FindStringSubmatch(string(r))
	if parts == nil || strings.Join(parts[1:], "") == "" {
		return 0, false
	}
	seconds := 0.0
	for i, unit := range []float64{86400, 3600, 60, 1} {
		n, _ := strconv.ParseFloat(parts[i+1], 64) // 0 if the part is left out
		seconds += n * unit
	}
	return time.Duration(min(seconds, century) * float64(time.Second)), true
}

func (r *OffsetReset) set(text string) error {
	*r = OffsetReset(text)
	if _, ok := r.Duration(); !ok && *r != ResetLatest && *r != ResetEarliest {
		return errors.New("it must be latest, earliest, or a duration such as by_duration:P1DT2H30M")
	}
	return nil
}
