package server

import (
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

// firstFetchWithEndpoints is the first Fetch whose response can name addresses. Kafka does
// so from version 16, but the field is a tag, and other brokers may add it to any version with tags.
const firstFetchWithEndpoints = 12

// rewritten holds the APIs whose responses are always decoded, for the addresses in
// them. Fetch and ShareFetch are not among them: their responses stream, and are searched on the way.
var rewritten = [len(newest)]bool{
	kmsg.Metadata: true, kmsg.FindCoordinator: true, kmsg.DescribeCluster: true, kmsg.DescribeQuorum: true,
	kmsg.DescribeConfigs: true, kmsg.ShareAcknowledge: true,
}

// addressStep puts the sidecar's addresses in every response, so that no client goes round it.
type addressStep struct{}

func (addressStep) sees(api kmsg.Key) bool {
	return rewritten[api] || api == kmsg.Fetch || api == kmsg.ShareFetch
}

func (addressStep) handle(r request) (resp kmsg.Response, err error) {
	if !rewritten[r.api()] {
		resp, err = r.next() // one that streams has its addresses blanked on the way
	} else {
		resp, err = r.exchange()
	}
	if c := r.conn; resp != nil {
		rewriter{host: c.host(), port: c.server.portFor, brokers: c.cluster.Brokers}.rewrite(resp)
	}
	return resp, err
}

// rewriter replaces brokers' addresses with the sidecar's.
type rewriter struct {
	host    string
	port    func(broker int32) int32 // opens it if need be; AnyBroker gives the bootstrap port
	brokers func() []upstream.Broker
}

func (r rewriter) endpoint(broker int32, host *string, port *int32) {
	if *host != "" { // a failed look-up names nobody
		*host, *port = r.host, r.port(broker)
	}
}

func (r rewriter) rewrite(resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.FetchResponse:
		for i, b := range resp.Brokers {
			r.endpoint(b.NodeID, &resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.MetadataResponse:
		for i, b := range resp.Brokers {
			r.endpoint(b.NodeID, &resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i, b := range resp.Brokers {
			r.endpoint(b.NodeID, &resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		r.endpoint(resp.NodeID, &resp.Host, &resp.Port)
		for i, b := range resp.Coordinators {
			r.endpoint(b.NodeID, &resp.Coordinators[i].Host, &resp.Coordinators[i].Port)
		}
	case *kmsg.ShareFetchResponse:
		for i, b := range resp.NodeEndpoints {
			r.endpoint(b.NodeID, &resp.NodeEndpoints[i].Host, &resp.NodeEndpoints[i].Port)
		}
	case *kmsg.ShareAcknowledgeResponse:
		for i, b := range resp.NodeEndpoints {
			r.endpoint(b.NodeID, &resp.NodeEndpoints[i].Host, &resp.NodeEndpoints[i].Port)
		}
	case *kmsg.DescribeQuorumResponse:
		for _, node := range resp.Nodes {
			for i := range node.Listeners {
				node.Listeners[i].Host, node.Listeners[i].Port = r.host, uint16(r.port(r.asBroker(node.NodeID)))
			}
		}
	case *kmsg.DescribeConfigsResponse:
		r.configs(resp)
	}
}

// asBroker spends no port on a node that is only a controller.
func (r rewriter) asBroker(node int32) int32 {
	for _, b := range r.brokers() {
		if b.ID == node {
			return node
		}
	}
	return upstream.AnyBroker
}

var (
	// addressPattern matches host:port, where the host may be empty or an IPv6 address in brackets.
	addressPattern = regexp.MustCompile(`(\[[0-9A-Fa-f:.%\w]*\]|[\w.-]*):\d+\b`)
	// addressSetting matches the settings that hold the cluster's own addresses.
	addressSetting = regexp.MustCompile(`(^|\.)listeners$|^controller\.quorum\.(voters|bootstrap\.servers)$|^zookeeper\.connect$`)
)

func (r rewriter) configs(resp *kmsg.DescribeConfigsResponse) {
	byAddress := map[string]int32{}
	for _, b := range r.brokers() {
		byAddress[b.Addr()] = b.ID
	}
	for _, resource := range resp.Resources {
		owner := upstream.AnyBroker
		if id, err := strconv.ParseInt(resource.ResourceName, 10, 32); err == nil && resource.ResourceType == kmsg.ConfigResourceTypeBroker {
			owner = r.asBroker(int32(id))
		}
		for _, config := range resource.Configs {
			r.setting(config.Name, config.Value, owner, byAddress)
			for _, synonym := range config.ConfigSynonyms {
				r.setting(synonym.Name, synonym.Value, owner, byAddress)
			}
		}
	}
}

// setting replaces a broker's address in any value, and every address in the settings made of them.
func (r rewriter) setting(name string, value *string, owner int32, byAddress map[string]int32) {
	switch {
	case value == nil || *value == "":
	case name == "host.name" || name == "advertised.host.name":
		*value = r.host
	case name == "port" || name == "advertised.port":
		*value = strconv.Itoa(int(r.port(owner)))
	case strings.Contains(*value, ":"):
		*value = addressPattern.ReplaceAllStringFunc(*value, func(address string) string {
			broker, isBroker := byAddress[address]
			switch {
			case isBroker:
			case !addressSetting.MatchString(name):
				return address
			case strings.HasSuffix(name, "listeners"):
				broker = owner
			default:
				broker = upstream.AnyBroker
			}
			return net.JoinHostPort(r.host, strconv.Itoa(int(r.port(broker))))
		})
	}
}
