package decide

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// maxQuotaEntities bounds what every broker holds in memory.
const maxQuotaEntities = 100_000

// QuotaChange changes some of one entity's quotas, all or none. A command names an entity at most once.
type QuotaChange struct {
	Entity meta.QuotaEntity `json:"entity"`
	Set    meta.QuotaValues `json:"set,omitempty"`
	Remove []meta.QuotaKey  `json:"remove,omitempty"`
}

func (d *Draft) changeQuotas(change QuotaChange) *meta.Error {
	current, values := d.img.Quotas[change.Entity], meta.QuotaValues{}
	maps.Copy(values, current)
	maps.Copy(values, change.Set)
	for _, key := range change.Remove {
		delete(values, key)
	}
	switch {
	case maps.Equal(values, current):
	case current == nil && len(d.img.Quotas)+len(d.delta.Quotas) >= maxQuotaEntities:
		return meta.Errorf(kerr.PolicyViolation, "the cluster has its limit of %d entities with quotas: use a default", maxQuotaEntities)
	default:
		d.delta.Quotas = append(d.delta.Quotas, meta.EntityQuotas{Entity: change.Entity, Values: values})
	}
	return nil
}
