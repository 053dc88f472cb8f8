package dlq_test

import (
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/dlq"
)

func TestFilterReadsTimesAsPeopleTypeThem(t *testing.T) {
	now := time.Date(2026, 12, 30, 0, 10, 0, 0, time.FixedZone("", 3600))
	for typed, want := range map[string]string{
		"2026-12-29 9:05": "2026-12-29T09:05:00+01:00", "2026-12-29 09:05:07.25": "2026-12-29T09:05:07.25+01:00",
		"2026-12-29 09:05:00+05:30": "2026-12-29T09:05:00+05:30",
		"23:16":                     "2026-12-29T23:16:00+01:00", " 0:05:30 ": "2026-12-30T00:05:30+01:00",
		"2 h": "2026-12-29T22:10:00+01:00", "1h30m": "2026-12-29T22:40:00+01:00", "-1.5h": "2026-12-29T22:40:00+01:00",
		"3 days ago": "2026-12-27T00:10:00+01:00", "1d 10 min": "2026-12-29T00:00:00+01:00", "0": "2026-12-30T00:10:00+01:00",
		"2026-02-31": "", "24:30": "", "2": "", "2 months": "", "3M": "", "ago": "", "99999999d": "", "1 2h": "",
	} {
		f, err := dlq.ParseFilter(url.Values{"since": {typed}}, now)
		if got := f.Since.Format(time.RFC3339Nano); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q is read as %s (%v), want %q", typed, got, err, want)
		}
	}
}

func TestFilterSplitsListsButNotNamesThatMayHaveCommas(t *testing.T) {
	f, err := dlq.ParseFilter(url.Values{"topic": {"a, b", "c"}, "principal": {"CN=a,O=b"}}, time.Now())
	if err != nil || !slices.Equal(f.Topics, []string{"a", "b", "c"}) || len(f.Principals) != 1 {
		t.Errorf("got %+v, %v", f, err)
	}
	if _, err := dlq.ParseFilter(url.Values{"topic": {"a,"}}, time.Now()); err == nil {
		t.Error("an empty item is taken")
	}
}
