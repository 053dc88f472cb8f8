package transactional

import (
	"strconv"
	"testing"

	"github.com/weirmq/weir/proxy/internal/standby"
)

func TestTheIdlestProducerMakesRoom(t *testing.T) {
	var table Producers
	key := func(n int) Key { return Key{TransactionalID: strconv.Itoa(n)} }
	issue := func(n int, p *Producer) *Producer {
		return table.Issued(key(n), p, &standby.State{}, None, Identity{ID: int64(n)}, 1000)
	}
	for n := range maxProducers {
		issue(n, nil)
	}
	replaced := table.all[key(1)]
	table.Find(key(0), table.all[key(0)].shown, false)
	issue(1, nil)
	issue(1, replaced)
	issue(2, table.all[key(2)])
	issue(maxProducers, nil)
	for n, want := range []bool{true, true, true, false, true} {
		if kept := table.all[key(n)] != nil; kept != want {
			t.Errorf("producer %d is kept: %v", n, kept)
		}
	}
	if len(table.all) != maxProducers || table.byUse.Len() != maxProducers {
		t.Errorf("%d producers have %d places", len(table.all), table.byUse.Len())
	}
}
