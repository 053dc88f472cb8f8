package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	y "github.com/weirmq/weir/internal/yamlfile"
)

// keys is the whole format. The loader, its suggestions and the JSON Schema all come from this table.
func (c *Config) keys(needsBrokers bool) y.Value {
	brokers := y.Key("brokers", "Bootstrap addresses of the cluster, as host:port.", brokerList(&c.Upstream.Brokers))
	if needsBrokers {
		brokers = brokers.Required()
	}
	upstream := y.Key("upstream", "The cluster that the sidecar writes to.", y.Object(
		brokers,
		y.Key("cluster_id", "ID of the only cluster that the sidecar uses. Default: the first one seen, remembered.",
			y.String(&c.Upstream.ClusterID).NotOff("remove the key, and the sidecar stays with the first cluster that it sees")),
		y.Key("tls", "TLS to the cluster. {} trusts the system's roots.", y.Optional(&c.Upstream.TLS, (*UpstreamTLS).keys)),
		y.Key("sasl", "How the sidecar authenticates to the cluster.", y.Optional(&c.Upstream.SASL, (*UpstreamSASL).keys)),
		y.Key("credentials", "How the sidecar authenticates for each principal, by its name.", y.Map(&c.Upstream.Credentials, (*UpstreamSASL).credentialKeys)),
		y.Key("shared_credential", "Lets several principals act under the sidecar's one credential.", y.Bool(&c.Upstream.SharedCredential)),
		y.Key("standby", "A second cluster, to which weir failover moves running clients.", y.Optional(&c.Upstream.Standby, (*Standby).keys)),
	))
	if needsBrokers {
		upstream = upstream.Required()
	}
	return y.Object(
		y.Key("listen", "Bootstrap address for clients. Default 127.0.0.1:9092.", y.Address(&c.Listen)),
		y.Key("broker_ports", "Ports that stand for the brokers, such as 9100-9199. Default: any free ports, remembered across restarts.",
			y.Scalar(&c.BrokerPorts, y.Schema{Type: []string{"string", "integer"}, Pattern: `^[0-9]+( ?- ?[0-9]+)?$`}, parsePortRange)),
		y.Key("admin", "Address of the admin API, console, /metrics, /healthz and /readyz. Default 127.0.0.1:9644.", c.adminKeys()),
		y.Key("metrics", "A further address that serves only /metrics, /healthz and /readyz.", y.OrOff(&c.Metrics, y.Address(&c.Metrics))),
		y.Key("shutdown_grace", "How long connected clients are still served after SIGTERM. Default 20s.", y.Duration(&c.ShutdownGrace, 0, time.Hour)),
		y.Key("data_dir", "Folder for the embedded store and what the sidecar remembers. Default data/sidecar.", y.Path(&c.DataDir)),
		y.Key("policies", "Folder with one policy file per team, or a single such file.", y.OrOff(&c.Policies, y.Path(&c.Policies))),
		y.Key("team", "The team that this sidecar's service belongs to, whatever its client IDs.", y.Name(&c.Team)),
		y.Key("service", "The service's name in the fleet's console. Default: team, or else the Redis namespace.", y.NameUpTo(&c.Service, 127)),
		y.Key("advertise", "Host name or IP address that clients are told to use. Default: the one that they reached.", y.OrOff(&c.Advertise, hostName(&c.Advertise))),
		y.Key("tls", "TLS for clients, on listen and on the brokers' ports.", y.Optional(&c.TLS, (*TLS).keys)),
		y.Key("sasl", "Makes clients authenticate.", y.Optional(&c.SASL, (*ServerSASL).keys)),
		y.Key("allow_unauthenticated", "Lets listen reach beyond loopback although clients need not authenticate.", y.Bool(&c.AllowUnauthenticated)),
		y.Key("limits", "Bounds on what clients can make the sidecar hold.", c.Limits.keys()),
		upstream,
		y.Key("store", "Where records in custody are kept.", c.Store.keys()),
		y.Key("schema_registry", "The registry by whose schemas records are checked and shown.", y.Optional(&c.SchemaRegistry, (*SchemaRegistry).keys)),
	)
}

// check finds keys that are valid alone and wrong together.
func (c *Config) check(problems *y.Problems) {
	c.checkListeners(problems)
	c.checkAdmin(problems)
	c.checkSecurity(problems)
	c.checkIdentity(problems)
	c.checkStandby(problems)
	if c.Team != "" && c.Policies == "" {
		problems.Errorf(c.places.Of("team"), "team: there are no policies to find it in; set policies to the folder with its file")
	}
}

func (c *Config) checkListeners(problems *y.Problems) {
	type listener struct {
		key, host string
		port      uint16
	}
	everywhere := []string{"", "0.0.0.0", "::"}
	var earlier []listener
	for _, l := range [][2]string{{"listen", c.Listen}, {"admin", c.Admin}, {"metrics", c.Metrics}} {
		key := l[0]
		host, port, err := y.SplitAddress(l[1])
		if err != nil || port == 0 {
			continue
		}
		for _, other := range earlier {
			if other.port == port && (other.host == host || slices.Contains(everywhere, host) || slices.Contains(everywhere, other.host)) {
				problems.Errorf(c.places.Of(key, other.key), "%s and %s both use port %d; give each its own", other.key, key, port)
			}
		}
		if c.BrokerPorts.First <= port && port <= c.BrokerPorts.Last {
			problems.Errorf(c.places.Of("broker_ports"), "broker_ports: the range includes port %d, which %s uses; move one of them", port, key)
		}
		earlier = append(earlier, listener{key, host, port})
	}
}

// brokerList also splits at commas, as Kafka's bootstrap.servers does, so that one variable can hold the whole list.
func brokerList(dst *[]string) y.Value {
	var groups [][]string
	return y.List(&groups, func(group *[]string) y.Value {
		return y.Scalar(group, y.Schema{Type: []string{"string"}, Pattern: `:[0-9]+$`}, parseBrokers)
	}).NotEmpty().Then(func(y.Position) error {
		*dst = slices.Concat(groups...)
		return nil
	})
}

func parseBrokers(text string) ([]string, error) {
	var brokers []string
	for address := range strings.SplitSeq(strings.TrimSuffix(text, ","), ",") {
		address = strings.TrimPrefix(strings.TrimSpace(address), "PLAINTEXT://")
		host, port, err := y.SplitAddress(address)
		if err != nil {
			return nil, err
		}
		if host == "" || port == 0 {
			return nil, errors.New("needs a host and a port other than 0, such as kafka-1:9092")
		}
		brokers = append(brokers, address)
	}
	return brokers, nil
}

func parsePortRange(text string) (PortRange, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if errFirst != nil || errLast != nil || first == 0 || first > last {
		return PortRange{}, errors.New("is not a range of ports from 1 to 65535 with the lower one first, such as 9100-9199")
	}
	return PortRange{uint16(first), uint16(last)}, nil
}
