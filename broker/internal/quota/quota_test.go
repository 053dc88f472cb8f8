package quota

import (
	"encoding/json"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
)

var (
	start     = time.Unix(1_700_000_000, 0)
	ann, shop = meta.QuotaName{Name: "ann"}, meta.QuotaName{Name: "shop"}
	anyone    = meta.QuotaName{Default: true}
)

const produced = meta.ProducerByteRate

// precedence is Kafka's, with whether another user, and another client ID, shares ann's shop's quota.
var precedence = []struct {
	entity             meta.QuotaEntity
	byUsers, byClients bool
}{
	{meta.QuotaEntity{User: ann, ClientID: shop}, false, false},
	{meta.QuotaEntity{User: ann, ClientID: anyone}, false, false},
	{meta.QuotaEntity{User: ann}, false, true},
	{meta.QuotaEntity{User: anyone, ClientID: shop}, false, false},
	{meta.QuotaEntity{User: anyone, ClientID: anyone}, false, false},
	{meta.QuotaEntity{User: anyone}, false, true},
	{meta.QuotaEntity{ClientID: shop}, true, false},
	{meta.QuotaEntity{ClientID: anyone}, true, false},
}

func TestTheNearestQuotaBindsAndIsSharedAsInKafka(t *testing.T) {
	t.Parallel()
	for i, level := range precedence {
		quotas := meta.Quotas{}
		for j, other := range precedence {
			quotas[other.entity] = meta.QuotaValues{meta.ConsumerByteRate: 1} // another key hides nothing
			if j >= i {
				quotas[other.entity][produced] = float64(100 * (j + 1))
			}
		}
		l, limit := NewLedger(10*time.Second), int64(100*(i+1))
		if pause := l.Charge(quotas, produced, Client{"ann", "shop"}, 12*limit, start); pause != 2*time.Second {
			t.Errorf("%+v: 12 seconds' worth cost a pause of %v", level.entity, pause)
		}
		byUsers := l.Charge(quotas, produced, Client{"bob", "shop"}, 0, start) > 0
		byClients := l.Charge(quotas, produced, Client{"ann", "till"}, 0, start) > 0
		if byUsers != level.byUsers || byClients != level.byClients {
			t.Errorf("%+v: shared by users %t, by client IDs %t", level.entity, byUsers, byClients)
		}
	}
}

func TestAnEmptyClientIDIsBoundByTheDefault(t *testing.T) {
	t.Parallel()
	quotas := meta.Quotas{{User: ann, ClientID: anyone}: {produced: 1}, {User: ann}: {produced: 2}}
	if _, limit := quotas.OfClient(produced, "ann", ""); limit != 1 {
		t.Errorf("its limit is %v", limit)
	}
}

func TestALowerQuotaForgivesWhatTheHigherAllowed(t *testing.T) {
	t.Parallel()
	l := NewLedger(time.Second)
	l.Charge(meta.Quotas{{User: ann}: {produced: 1e9}}, produced, Client{User: "ann"}, 1e9, start)
	if pause := l.Charge(meta.Quotas{{User: ann}: {produced: 10}}, produced, Client{User: "ann"}, 20, start); pause != time.Second {
		t.Errorf("the pause is %v", pause)
	}
}

func TestMadeUpClientIDsTakeBoundedMemoryAndNothingFromOtherUsers(t *testing.T) {
	t.Parallel()
	l, quotas := NewLedger(time.Second), meta.Quotas{{ClientID: anyone}: {produced: 100}}
	var pause time.Duration
	for i := range maxBuckets + 1000 {
		pause = l.Charge(quotas, produced, Client{"ann", strconv.Itoa(i)}, 100, start)
	}
	if l.Len() != maxBuckets+1 || pause != 999*time.Second {
		t.Errorf("%d buckets, and a last pause of %v", l.Len(), pause)
	}
	if pause := l.Charge(quotas, produced, Client{"bob", "new"}, 100, start); pause != 0 {
		t.Errorf("another user pauses for %v", pause)
	}
	perAddress := meta.Quotas{{IP: anyone}: {meta.ConnectionCreationRate: 5}}
	for i := range 20 {
		if pause := l.Connect(perAddress, "10.0.0."+strconv.Itoa(i), start); pause != 0 {
			t.Fatalf("an address pauses for %v before its first connection", pause)
		}
	}
	if l.Charge(quotas, produced, Client{"bob", "new"}, 100, start.Add(time.Minute)); l.Len() != 2 {
		t.Errorf("%d buckets are left, where one is in debt and one in use", l.Len())
	}
}

func TestRefusedConnectionsDoNotCount(t *testing.T) {
	t.Parallel()
	l, quotas := NewLedger(time.Second), meta.Quotas{{IP: anyone}: {meta.ConnectionCreationRate: 5}}
	accepted := 0
	for at := time.Duration(0); at < 10*time.Second; at += time.Millisecond {
		if l.Connect(quotas, "192.0.2.1", start.Add(at)) == 0 {
			accepted++
		}
	}
	if accepted != 55 || l.Connect(quotas, "192.0.2.2", start) != 0 {
		t.Errorf("%d connections were accepted in 10 s, or another address was refused", accepted)
	}
}

func TestQuotasOutliveASnapshot(t *testing.T) {
	t.Parallel()
	first := &meta.Delta{Version: 1}
	for i, level := range precedence {
		first.Quotas = append(first.Quotas, meta.EntityQuotas{Entity: level.entity, Values: meta.QuotaValues{meta.RequestPercentage: float64(i) + 0.5}})
	}
	image, _ := meta.Empty(1, nil).Apply(first)
	image, _ = image.Apply(&meta.Delta{Version: 2, Quotas: []meta.EntityQuotas{{Entity: precedence[0].entity}}})
	encoded, _ := json.Marshal(image.Snapshot())
	var decoded meta.Delta
	if err := json.Unmarshal(encoded, &decoded); err != nil {
		t.Fatal(err)
	}
	restored, err := meta.Empty(1, nil).Apply(&decoded)
	if err != nil || len(restored.Quotas) != len(precedence)-1 || !reflect.DeepEqual(restored.Quotas, image.Quotas) {
		t.Errorf("restored %v from %v: %v", restored.Quotas, image.Quotas, err)
	}
}
