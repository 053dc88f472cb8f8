package config

import (
	"maps"
	"slices"

	y "github.com/weirmq/weir/internal/yamlfile"
)

// Standby is a second cluster, to which an operator can move the sidecar's clients. It inherits nothing from the first.
type Standby struct {
	Upstream
	// SameOffsets says that the mirror keeps each record's offset.
	SameOffsets bool
}

func (s *Standby) keys() y.Value {
	return y.Object(
		y.Key("brokers", "Bootstrap addresses of the standby, as host:port.", brokerList(&s.Brokers)).Required(),
		y.Key("cluster_id", "ID of the standby. Default: the first one seen, remembered.",
			y.String(&s.ClusterID).NotOff("remove the key, and the sidecar stays with the first standby that it sees")),
		y.Key("tls", "TLS to the standby. {} trusts the system's roots.", y.Optional(&s.TLS, (*UpstreamTLS).keys)),
		y.Key("sasl", "How the sidecar authenticates to the standby.", y.Optional(&s.SASL, (*UpstreamSASL).keys)),
		y.Key("credentials", "How the sidecar authenticates to the standby for each principal.", y.Map(&s.Credentials, (*UpstreamSASL).credentialKeys)),
		y.Key("same_offsets", "The mirror keeps offsets, so consumers' positions carry over. MirrorMaker 2 does not.", y.Bool(&s.SameOffsets)),
	)
}

// checkStandby finds the settings under which a switch would lock clients out, or let one act as another.
func (c *Config) checkStandby(problems *y.Problems) {
	primary, standby := &c.Upstream, c.Upstream.Standby
	if standby == nil {
		return
	}
	const at = "upstream.standby"
	fail := func(key, text string) { problems.Errorf(c.places.Of(key, at), "%s: %s", key, text) }
	if slices.ContainsFunc(standby.Brokers, func(addr string) bool { return slices.Contains(primary.Brokers, addr) }) {
		fail(at+".brokers", "an address is in upstream.brokers too; the standby is another cluster")
	}
	if standby.ClusterID != "" && standby.ClusterID == primary.ClusterID {
		fail(at+".cluster_id", "is upstream.cluster_id too; the standby is another cluster")
	}
	samePrincipals := slices.Equal(slices.Sorted(maps.Keys(primary.Credentials)), slices.Sorted(maps.Keys(standby.Credentials)))
	switch {
	case primary.AsClient() != standby.AsClient():
		fail(at+".sasl", "clients act as themselves on both clusters or on neither; set as_client as in upstream.sasl")
	case !samePrincipals:
		fail(at+".credentials", "must name the same principals as upstream.credentials")
	case primary.PerPrincipal() && (primary.OwnSASL() == nil || standby.OwnSASL() == nil):
		fail(at, "the sidecar reads the fleet's decisions under a credential of its own; give it one in upstream.sasl and in upstream.standby.sasl")
	}
}
