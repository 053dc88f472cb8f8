package api

// DescribeClientQuotas and AlterClientQuotas, v0-1. Unlike Kafka, they take no host name for an IP address,
// and no controller_mutation_rate.

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

// The types of a quota's entity.
const (
	entityUser     = "user"
	entityClientID = "client-id"
	entityIP       = "ip"
)

var (
	entityTypes = []string{entityUser, entityClientID, entityIP}
	noQuotaName meta.QuotaName
)

// entityPart returns nil for an unknown type.
func entityPart(entity *meta.QuotaEntity, entityType string) *meta.QuotaName {
	switch entityType {
	case entityUser:
		return &entity.User
	case entityClientID:
		return &entity.ClientID
	case entityIP:
		return &entity.IP
	}
	return nil
}

// quotaName spells an address as a connection's is spelled. A null name is the default.
func quotaName(entityType string, name *string) meta.QuotaName {
	if name == nil {
		return meta.QuotaName{Default: true}
	}
	if ip, err := netip.ParseAddr(*name); err == nil && entityType == entityIP {
		return meta.QuotaName{Name: ip.Unmap().String()}
	}
	return meta.QuotaName{Name: *name}
}

func (s *Server) describeClientQuotas(c *call, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClientQuotasResponse()
	resp.ErrorCode, resp.ErrorMessage = cmp.Or(c.refusal(opDescribeConfigs, onCluster), checkQuotaFilter(req.Components)).Wire()
	if resp.ErrorCode != 0 {
		return resp
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	for _, quotas := range s.controller.Image().Quotas.Sorted() {
		entry := describeQuotas(quotas)
		differs := func(component kmsg.DescribeClientQuotasRequestComponent) bool {
			part := *entityPart(&quotas.Entity, component.EntityType)
			return part == noQuotaName || component.MatchType != kmsg.QuotasMatchTypeAny && part != quotaName(component.EntityType, component.Match)
		}
		if !slices.ContainsFunc(req.Components, differs) && (!req.Strict || len(entry.Entity) == len(req.Components)) {
			resp.Entries = append(resp.Entries, entry)
		}
	}
	return resp
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) *meta.Error {
	seen := map[string]bool{}
	for _, component := range components {
		switch kind := component.EntityType; {
		case kind == "" || seen[kind]:
			return meta.Errorf(kerr.InvalidRequest, "the filter has an empty entity type, or one type twice")
		case !slices.Contains(entityTypes, kind):
			return meta.Errorf(kerr.UnsupportedVersion, "unknown entity type %q: use user, client-id or ip", clip(kind))
		case component.MatchType < kmsg.QuotasMatchTypeExact || component.MatchType > kmsg.QuotasMatchTypeAny:
			return meta.Errorf(kerr.InvalidRequest, "unknown match type %d", component.MatchType)
		case (component.MatchType == kmsg.QuotasMatchTypeExact) != (component.Match != nil):
			return meta.Errorf(kerr.InvalidRequest, "an exact match needs a name, and no other takes one")
		}
		seen[component.EntityType] = true
	}
	if seen[entityIP] && len(seen) > 1 {
		return meta.Errorf(kerr.InvalidRequest, "a filter for ip cannot also be for user or client-id")
	}
	return nil
}

func describeQuotas(quotas meta.EntityQuotas) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for _, entityType := range entityTypes {
		switch part := entityPart(&quotas.Entity, entityType); {
		case part.Default:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType})
		case part.Name != "":
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: &part.Name})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(quotas.Values)) {
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: string(key), Value: quotas.Values[key]})
	}
	return entry
}

func (s *Server) alterClientQuotas(c *call, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	denial := cmp.Or(c.refusal(opAlterConfigs, onCluster), s.controller.Image().Require(meta.Format2, "quotas"))
	resp := &kmsg.AlterClientQuotasResponse{Entries: make([]kmsg.AlterClientQuotasResponseEntry, len(req.Entries))}
	_, repeated := distinct(req.Entries, func(entry kmsg.AlterClientQuotasRequestEntry) meta.QuotaEntity {
		entity, _ := quotaEntity(entry.Entity)
		return entity
	})
	var batch adminBatch[decide.QuotaChange]
	for i, entry := range req.Entries {
		result := &resp.Entries[i]
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		entity, badEntity := quotaEntity(entry.Entity)
		change, badOps := quotaChange(entity, entry.Ops)
		batch.add(change, cmp.Or(denial, badEntity, refuseRepeat(repeated[entity], "entity"), badOps),
			func(err *meta.Error) { result.ErrorCode, result.ErrorMessage = err.Wire() })
	}
	batch.send(c, 0, &decide.Command{ChangeQuotas: batch.items, ValidateOnly: req.ValidateOnly})
	return resp
}

func quotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (meta.QuotaEntity, *meta.Error) {
	refuse := func(format string, args ...any) (meta.QuotaEntity, *meta.Error) {
		return meta.QuotaEntity{}, meta.Errorf(kerr.InvalidRequest, format, args...)
	}
	var entity meta.QuotaEntity
	for _, given := range parts {
		part, name := entityPart(&entity, given.Type), quotaName(given.Type, given.Name)
		switch {
		case part == nil:
			return refuse("unknown entity type %q: use user, client-id or ip", clip(given.Type))
		case *part != noQuotaName:
			return refuse("the entity names its %s twice", given.Type)
		case name == noQuotaName || len(name.Name) > maxUserText || !utf8.ValidString(name.Name):
			return refuse("the name of a %s must have 1 to %d bytes of UTF-8", given.Type, maxUserText)
		}
		*part = name
	}
	_, notAnAddress := netip.ParseAddr(entity.IP.Name)
	switch {
	case len(parts) == 0:
		return refuse("the entity is empty: name a user, a client-id or an ip")
	case entity.IP != noQuotaName && len(parts) > 1:
		return refuse("an ip cannot be combined with a user or a client-id")
	case entity.IP.Name != "" && notAnAddress != nil:
		return refuse("%q is not an IP address, and host names are not looked up", entity.IP.Name)
	}
	return entity, nil
}

func quotaChange(entity meta.QuotaEntity, ops []kmsg.AlterClientQuotasRequestEntryOp) (decide.QuotaChange, *meta.Error) {
	change := decide.QuotaChange{Entity: entity, Set: meta.QuotaValues{}}
	// The largest value of each key, from its type in Kafka.
	most := meta.QuotaValues{meta.ProducerByteRate: math.MaxInt64, meta.ConsumerByteRate: math.MaxInt64, meta.RequestPercentage: math.MaxFloat64}
	if entity.IP != noQuotaName {
		most = meta.QuotaValues{meta.ConnectionCreationRate: math.MaxInt32}
	}
	seen := map[meta.QuotaKey]bool{}
	for _, op := range ops {
		key := meta.QuotaKey(op.Key)
		switch {
		case seen[key]:
			return change, meta.Errorf(kerr.InvalidRequest, "the quota %q is named more than once", clip(op.Key))
		case op.Remove && most[key] == 0: // it is not set
		case op.Remove:
			change.Remove = append(change.Remove, key)
		case most[key] == 0:
			return change, meta.Errorf(kerr.InvalidRequest, "this entity has no quota %q: use one of %v", clip(op.Key), slices.Sorted(maps.Keys(most)))
		case math.IsNaN(op.Value) || op.Value <= 0 || op.Value > most[key]:
			return change, meta.Errorf(kerr.InvalidRequest, "%s must be above 0 and at most %g", key, most[key])
		case key != meta.RequestPercentage && op.Value != math.Trunc(op.Value):
			return change, meta.Errorf(kerr.InvalidRequest, "%s must be a whole number", key)
		default:
			change.Set[key] = op.Value
		}
		seen[key] = true
	}
	return change, nil
}
