package admin

import (
	"time"

	"github.com/weirmq/weir/internal/httpapi"
)

// statusPath responds with a Status.
const statusPath = "/api/v1/status"

// Status is the sidecar at one moment. It costs neither the store nor the cluster anything.
type Status struct {
	// Service and Host name the sidecar. Service may be empty, and in Kubernetes Host is the pod.
	Service string    `json:"service,omitempty"`
	Host    string    `json:"host"`
	Started time.Time `json:"started"`
	Role    string    `json:"role"` // of the caller: reader or operator
	// User is the name that the caller's token or certificate proves.
	User    string        `json:"user,omitempty"`
	Records RecordCounts  `json:"records"`
	Dropped []Dropped     `json:"dropped,omitempty"`
	Policy  PolicyStatus  `json:"policy"`
	Cluster ClusterStatus `json:"cluster"`
	httpapi.Build
	// PolicyHash is compared among sidecars with one PolicyTeam, and BaselineHash among all.
	PolicyHash   string `json:"policy_hash"`
	BaselineHash string `json:"baseline_hash,omitempty"`
	PolicyTeam   string `json:"policy_team,omitempty"`
	// HasStandby says that Cluster is the active one of two.
	HasStandby bool `json:"has_standby,omitempty"`
	// Active says which of the two: primary or standby.
	Active string `json:"active,omitempty"`
	// CustodyRefused says why the store takes no new records, and the remedy.
	CustodyRefused string `json:"custody_refused,omitempty"`
	// Breakers lists those that are not closed, and Partitions counts all that the sidecar writes to.
	Breakers   []Breaker `json:"breakers"`
	Partitions int       `json:"partitions"`
}

// RecordCounts are totals since the start.
type RecordCounts struct {
	Delivered    int64 `json:"delivered"`
	Retried      int64 `json:"retried"`
	Deduplicated int64 `json:"deduplicated"`
	Stored       int64 `json:"stored"`
}

// Dropped counts the records of a topic that rules have dropped since the start, for one reason.
type Dropped struct {
	Topic   string `json:"topic"`
	Team    string `json:"team"`
	Reason  string `json:"reason"`
	Records int64  `json:"records"`
}

// PolicyStatus tells when the policy has changed, and why its files do not load.
type PolicyStatus struct {
	Generation int64    `json:"generation"`
	Errors     []string `json:"errors,omitempty"`
}

// ClusterStatus is what the sidecar last learnt of the cluster.
type ClusterStatus struct {
	ID         string         `json:"id"`
	Error      string         `json:"error,omitempty"` // why it did not respond to the last request
	Brokers    []BrokerStatus `json:"brokers"`
	Topics     int            `json:"topics"`
	Leaderless int            `json:"leaderless_partitions"`
	Others     []OtherCluster `json:"other_clusters,omitempty"`
}

// OtherCluster is an address in upstream.brokers that is not used, since it belongs to another cluster.
type OtherCluster struct {
	Address   string `json:"address"`
	ClusterID string `json:"cluster_id"`
}

// BrokerStatus is a broker that is, or once was, in the cluster.
type BrokerStatus struct {
	ID      int32  `json:"id"`
	Address string `json:"address"`
	Live    bool   `json:"live"`
}

// Breaker is a partition whose batches go straight to on_exhausted.
type Breaker struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	State     string `json:"state"` // open or half-open
	Error     string `json:"error"`
}
