package meta

import (
	"cmp"
	"slices"
)

// QuotaKey is Kafka's name for one kind of quota.
type QuotaKey string

// The kinds of quota. Each holds on every broker by itself.
const (
	// ProducerByteRate and ConsumerByteRate are bytes a second, of Produce requests and of fetches' responses.
	ProducerByteRate QuotaKey = "producer_byte_rate"
	ConsumerByteRate QuotaKey = "consumer_byte_rate"
	// RequestPercentage is the share of one processor's time that a client's requests may take.
	RequestPercentage QuotaKey = "request_percentage"
	// ConnectionCreationRate is new connections a second. It is the only quota of an IP address.
	ConnectionCreationRate QuotaKey = "connection_creation_rate"
)

// QuotaName is one part of a QuotaEntity: a name, or the default for all names. The zero value is neither.
type QuotaName struct {
	Name    string `json:"name,omitempty"`
	Default bool   `json:"default,omitempty"`
}

// QuotaEntity says whom a quota binds: a user, a client ID, a pair of them, or an IP address.
type QuotaEntity struct {
	User     QuotaName `json:"user,omitzero"`
	ClientID QuotaName `json:"client_id,omitzero"`
	IP       QuotaName `json:"ip,omitzero"`
}

// QuotaValues are the quotas of one entity. Each is finite and above zero.
type QuotaValues map[QuotaKey]float64

// EntityQuotas gives all the quotas of an entity. Without any, it removes the entity.
type EntityQuotas struct {
	Entity QuotaEntity `json:"entity"`
	Values QuotaValues `json:"values,omitempty"`
}

// Quotas holds every entity that has a quota.
type Quotas map[QuotaEntity]QuotaValues

var defaultName = QuotaName{Default: true}

// OfClient returns the quota that binds a client, and the entity that it is set on. The limit is 0 if there is none.
// The order is Kafka's, and holds for each key by itself.
func (q Quotas) OfClient(key QuotaKey, user, clientID string) (entity QuotaEntity, limit float64) {
	clients := []QuotaName{{Name: clientID}, defaultName, {}}
	if clientID == "" {
		clients = clients[1:]
	}
	for _, u := range []QuotaName{{Name: user}, defaultName, {}} {
		for _, c := range clients {
			entity = QuotaEntity{User: u, ClientID: c}
			limit = q[entity][key]
			if limit > 0 {
				return entity, limit
			}
		}
	}
	return QuotaEntity{}, 0
}

// OfIP is OfClient for the connections of an address.
func (q Quotas) OfIP(ip string) (entity QuotaEntity, limit float64) {
	entity = QuotaEntity{IP: QuotaName{Name: ip}}
	if q[entity] == nil {
		entity.IP = defaultName
	}
	return entity, q[entity][ConnectionCreationRate]
}

func (q Quotas) with(changes []EntityQuotas) Quotas {
	next := cloned(q)
	for _, change := range changes {
		next[change.Entity] = change.Values
		if len(change.Values) == 0 {
			delete(next, change.Entity)
		}
	}
	return next
}

// Sorted lists the entities by user, client ID and address.
func (q Quotas) Sorted() []EntityQuotas {
	var all []EntityQuotas
	for entity, values := range q {
		all = append(all, EntityQuotas{entity, values})
	}
	slices.SortFunc(all, func(a, b EntityQuotas) int {
		return cmp.Or(a.Entity.User.compare(b.Entity.User), a.Entity.ClientID.compare(b.Entity.ClientID), a.Entity.IP.compare(b.Entity.IP))
	})
	return all
}

func (n QuotaName) compare(other QuotaName) int {
	switch {
	case n.Default == other.Default:
		return cmp.Compare(n.Name, other.Name)
	case n.Default:
		return -1
	}
	return 1
}
