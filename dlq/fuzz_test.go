package dlq

import (
	"net/url"
	"reflect"
	"testing"
	"time"
)

// FuzzFilter checks that a filter chooses the same after its way from the command line to the admin API.
func FuzzFilter(f *testing.F) {
	f.Add("where=$.cards[*].number=7&where=$key.id=a&header=origin=web&key=k")
	f.Add("topic=a,b&since=2h&reason=invalid")
	f.Add("since=0000-01-01T00:00%2B01:00")
	f.Add("until=9999-12-31T23:59-01:00")
	f.Fuzz(func(t *testing.T, query string) {
		now := time.Unix(1<<30, 0).UTC()
		values, _ := url.ParseQuery(query) // it returns what it could read
		filter, err := ParseFilter(values, now)
		if err != nil {
			return
		}
		again, err := ParseFilter(filter.Query(), now)
		if err != nil || !reflect.DeepEqual(again.Query(), filter.Query()) || again.ByContent() != filter.ByContent() {
			t.Errorf("%+v became %+v: %v", filter, again, err)
		}
	})
}
