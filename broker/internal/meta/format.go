package meta

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Format numbers what brokers may store and send to each other. A cluster has one, which only rises, and only
// while every registered broker runs a release that knows the new one. A release ignores fields, settings and
// topics that it does not know, so whatever it would ignore must not exist before the rise.
type Format int16

const (
	// Format1 is the first release's. That release states no format, so zero means the same.
	Format1 Format = 1
	// Format2 adds quotas, share groups, the settings of groups, and the settings that are tagged with it.
	Format2 Format = 2
	// LatestFormat is the newest that this release knows, and that of a cluster that it founds.
	LatestFormat = Format2
)

// Knows returns the newest format that this run of the broker has reported.
func (b *Broker) Knows() Format { return max(b.Format, Format1) }

// Require returns nil if the cluster has reached a format, and otherwise the refusal of feature, which needs it.
// Since the format never falls, nil from any broker's Image holds for good.
func (img *Image) Require(format Format, feature string) *Error {
	if img.Format >= format {
		return nil
	}
	return Errorf(kerr.InvalidRequest, "%s cannot be used until the cluster has format %d, and it has %d: run this release on every broker, then 'weir cluster upgrade'",
		feature, format, img.Format)
}

// Format returns the format from which the controller may store a value for s, as given by its field's format tag.
func (s *Setting) Format() Format {
	tagged, _ := strconv.Atoi(s.field.Tag.Get("format"))
	return max(Format(tagged), Format1)
}
