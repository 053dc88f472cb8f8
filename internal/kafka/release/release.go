// Package release is how Weir's brokers tell of their releases and formats in Kafka's protocol, which has no field
// for a broker's release. A DescribeCluster request that has a tagged field gets one in its response. Apache Kafka and
// Weir's first release ignore it.
package release

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Feature is the name under which UpdateFeatures raises the cluster's format.
const Feature = "weir.format"

// tag is far from Kafka's own, which count from 0.
const tag = 0x5765

// Report is what one broker knows of the cluster.
type Report struct {
	// Format is the cluster's.
	Format int16 `json:"format"`
	// Brokers lacks those whose release has not reached the controller. The one that reports is always there.
	Brokers map[int32]Broker `json:"brokers"`
}

// Broker is a broker's release, and the newest format that it knows.
type Broker struct {
	Release string `json:"release"`
	Format  int16  `json:"format"`
}

// Ask makes request ask for a Report.
func Ask(request *kmsg.DescribeClusterRequest) { request.UnknownTags.Set(tag, nil) }

// Asked reports whether request asks for a Report.
func Asked(request *kmsg.DescribeClusterRequest) (asked bool) {
	request.UnknownTags.Each(func(key uint32, _ []byte) { asked = asked || key == tag })
	return asked
}

// AddTo puts r in a response.
func (r Report) AddTo(response *kmsg.DescribeClusterResponse) {
	encoded, _ := json.Marshal(r) // its types always encode
	response.UnknownTags.Set(tag, encoded)
}

// From returns the Report in a response, if it has one.
func From(response *kmsg.DescribeClusterResponse) (r Report, ok bool) {
	response.UnknownTags.Each(func(key uint32, value []byte) {
		if key == tag {
			ok = json.Unmarshal(value, &r) == nil
		}
	})
	return r, ok
}
