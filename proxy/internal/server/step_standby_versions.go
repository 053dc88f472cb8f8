package server

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// standbyVersions caps APIs while there is a standby. Newer versions name topics by ID, which would have every Fetch
// response decoded, or belong to the transaction protocol in which only the cluster can renew a producer's epoch.
var standbyVersions = map[kmsg.Key]int16{
	kmsg.Produce: 11, kmsg.Fetch: 11, kmsg.OffsetCommit: 9, kmsg.OffsetFetch: 9, kmsg.EndTxn: 4, kmsg.TxnOffsetCommit: 4,
}

// endsInSidecar holds the APIs that a client may use in any version that the sidecar knows.
var endsInSidecar = map[kmsg.Key]bool{
	kmsg.Produce: true, kmsg.Metadata: true, kmsg.ApiVersions: true, kmsg.SASLHandshake: true, kmsg.SASLAuthenticate: true,
}

// standbyVersionStep steers clients to the versions that both clusters serve, so that their connections outlive a switch.
// It takes away nothing that a client cannot do without: the other cluster may never be needed.
type standbyVersionStep struct{}

func (standbyVersionStep) sees(kmsg.Key) bool { return true }

func (standbyVersionStep) handle(r request) (kmsg.Response, error) {
	c := r.conn
	if r.api() == kmsg.ApiVersions {
		resp, err := r.exchange()
		if err == nil {
			narrow(resp.(*kmsg.ApiVersionsResponse), c.clusterOn(c.side().Other()).Versions())
		}
		return resp, err
	}
	// A client may have been offered more before the standby was configured, or first seen. Most ask again on a new
	// connection. Older franz-go never does, so it is served for as long as nothing needs translating.
	limit, capped := standbyVersions[r.api()]
	beyondCap := capped && r.Version > limit
	if beyondCap && c.state.Number == 0 {
		c.server.noisy.Warn("a client uses a version that was offered before the standby was configured, and would stop at a switch",
			"client", r.ClientID, "api", r.api().Name(), "version", r.Version, "mend", "restart the client")
	}
	if c.state.Number > 0 && (beyondCap || !endsInSidecar[r.api()] && tooNew(c.cluster.Versions(), r)) {
		return nil, fault{"unsupported", fmt.Errorf("%s version %d is not offered with this standby", r.api().Name(), r.Version)}
	}
	return r.next()
}

func versionsOf(cluster *kmsg.ApiVersionsResponse, key int16) (kmsg.ApiVersionsResponseApiKey, bool) {
	i := slices.IndexFunc(cluster.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == key })
	if i < 0 {
		return kmsg.ApiVersionsResponseApiKey{}, false
	}
	return cluster.ApiKeys[i], true
}

func tooNew(cluster *kmsg.ApiVersionsResponse, r request) bool {
	if cluster == nil {
		return false
	}
	api, served := versionsOf(cluster, r.Key)
	return !served || r.Version > api.MaxVersion
}

// narrow lowers an offer's newest versions to standbyVersions and to the other cluster's, which is nil if that was never seen.
// An API that the other cluster lacks stays, and so do versions that are too old for it.
func narrow(offer, other *kmsg.ApiVersionsResponse) {
	var both []kmsg.ApiVersionsResponseApiKey
	for _, api := range offer.ApiKeys {
		key := kmsg.Key(api.ApiKey)
		if limit, capped := standbyVersions[key]; capped {
			api.MaxVersion = min(api.MaxVersion, limit)
		}
		if other != nil && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
			if there, served := versionsOf(other, api.ApiKey); served && there.MaxVersion >= api.MinVersion {
				api.MaxVersion = min(api.MaxVersion, there.MaxVersion)
			}
		}
		if api.MinVersion <= api.MaxVersion {
			both = append(both, api)
		}
	}
	const transactionProtocol = "transaction.version"
	offer.ApiKeys = both
	offer.SupportedFeatures = slices.DeleteFunc(slices.Clone(offer.SupportedFeatures),
		func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return f.Name == transactionProtocol })
	offer.FinalizedFeatures = slices.DeleteFunc(slices.Clone(offer.FinalizedFeatures),
		func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == transactionProtocol })
}
