package server

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

// apiVersionsStep responds with the versions that both the cluster and the sidecar know.
type apiVersionsStep struct{}

func (apiVersionsStep) sees(api kmsg.Key) bool { return api == kmsg.ApiVersions }

func (apiVersionsStep) handle(r request) (kmsg.Response, error) {
	c := r.conn
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	// The sidecar's own connection would make it remember its own ports as the cluster.
	if req.(*kmsg.ApiVersionsRequest).ClientSoftwareName == upstream.OwnClientID && c.cluster.Dialling(c.tcp.RemoteAddr().String()) {
		return nil, fault{"loop", errors.New("upstream.brokers leads back to this sidecar: point it at the cluster")}
	}
	start := time.Now()
	if err := c.awaitCluster(); err != nil {
		return nil, err
	}
	c.authenticateBy = c.authenticateBy.Add(time.Since(start)) // the wait was not the client's doing
	return intersect(c.knownCluster().Versions()), nil
}

// unsupportedAPIVersions is the response to an ApiVersions request that is too new. It has version 0, which every client can read.
func unsupportedAPIVersions() *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: newest[kmsg.ApiVersions]}}
	return resp
}

// intersect returns what both the cluster and the sidecar know. The sidecar ends
// SASL itself, so it offers that in its own versions.
func intersect(cluster *kmsg.ApiVersionsResponse) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.SupportedFeatures = cluster.SupportedFeatures
	resp.FinalizedFeaturesEpoch, resp.FinalizedFeatures = cluster.FinalizedFeaturesEpoch, cluster.FinalizedFeatures
	var offered [len(newest)]*kmsg.ApiVersionsResponseApiKey
	for _, api := range cluster.ApiKeys {
		if known(api.ApiKey, api.MinVersion) {
			offered[api.ApiKey] = &kmsg.ApiVersionsResponseApiKey{
				ApiKey: api.ApiKey, MinVersion: api.MinVersion, MaxVersion: min(api.MaxVersion, newest[api.ApiKey]),
			}
		}
	}
	for _, key := range []kmsg.Key{kmsg.SASLHandshake, kmsg.SASLAuthenticate} {
		offered[key] = &kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: newest[key]}
	}
	for _, api := range offered {
		if api != nil {
			resp.ApiKeys = append(resp.ApiKeys, *api)
		}
	}
	return resp
}
