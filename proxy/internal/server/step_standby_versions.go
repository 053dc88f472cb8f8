package server

import (
	"fmt"
	"slices"
	"sync"
	"time"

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
//
// A client may have been offered more before the standby was configured, or first seen. Most ask again on a new connection.
// Older franz-go asks once for each broker, and takes a broker for a new one only if its address or rack has changed.
// So a client ID that has been refused a version is shown other racks for a while.
type standbyVersionStep struct {
	mu      sync.Mutex
	refused map[string]time.Time // by client ID
}

const (
	otherRacksFor     = time.Minute
	maxRefusedClients = 1024
)

func (*standbyVersionStep) sees(kmsg.Key) bool { return true }

func (s *standbyVersionStep) handle(r request) (kmsg.Response, error) {
	c := r.conn
	if r.api() == kmsg.ApiVersions {
		resp, err := r.exchange()
		if err == nil {
			narrow(resp.(*kmsg.ApiVersionsResponse), c.clusterOn(c.side().Other()).Versions())
		}
		return resp, err
	}
	if c.state.Number == 0 { // nothing needs translating yet
		return r.next()
	}
	if r.api() == kmsg.Metadata && s.wasRefused(r.ClientID) {
		resp, err := r.exchange()
		if metadata, ok := resp.(*kmsg.MetadataResponse); ok {
			for i, b := range metadata.Brokers {
				metadata.Brokers[i].Rack = new(textOf(b.Rack) + " ")
			}
		}
		return resp, err
	}
	limit, capped := standbyVersions[r.api()]
	if capped && r.Version > limit || !endsInSidecar[r.api()] && tooNew(c.cluster.Versions(), r) {
		s.refuse(r.ClientID)
		return nil, fault{"unsupported", fmt.Errorf("%s version %d is not offered with this standby", r.api().Name(), r.Version)}
	}
	return r.next()
}

func (s *standbyVersionStep) refuse(clientID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refused == nil || len(s.refused) == maxRefusedClients {
		s.refused = map[string]time.Time{}
	}
	// The time is not renewed, or a client that has connected meanwhile would never see the racks change.
	if time.Since(s.refused[clientID]) > 2*otherRacksFor {
		s.refused[clientID] = time.Now()
	}
}

func (s *standbyVersionStep) wasRefused(clientID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.refused[clientID]) < otherRacksFor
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
