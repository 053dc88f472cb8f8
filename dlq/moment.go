package dlq

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq/internal/input"
)

// parseMoment reads an age, a time, or a time of day. What has no zone is in that of now.
func parseMoment(name, text string, now time.Time) (time.Time, error) {
	if age, ok := parseAge(text); ok {
		return now.Add(-age), nil
	}
	// The zero time would mean no bound, and RFC 3339 has no later year.
	if t, err := input.ParseTime(text, now.Location()); err == nil && t.After(time.Time{}) && t.UTC().Year() <= 9999 {
		return t, nil
	}
	for _, day := range []time.Time{now, now.AddDate(0, 0, -1)} { // the last time that a clock showed this
		t, err := input.ParseTime(day.Format(time.DateOnly)+"T"+strings.TrimSpace(text), now.Location())
		if err == nil && !t.After(now) {
			return t, nil
		}
	}
	return time.Time{}, input.BadRequest("%s %.60q is not an age such as 90m or 2d, or a time that exists, such as 23:16 or 2026-03-01T14:00:00Z", name, text)
}

var ageTerm = regexp.MustCompile(`^(\d*\.?\d+)\s*([a-zµ]+)\s*`)

var ageUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
}

// maxAge keeps a sum from overflowing.
const maxAge = 250 * 365 * 24 * time.Hour

// parseAge reads 1h30m, and ages as the console and people spell them: "2 h", "3 days ago". M may mean months, so case counts.
func parseAge(text string) (age time.Duration, ok bool) {
	rest := strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "-"), "ago"))
	if rest == "0" {
		return 0, true
	}
	for ; rest != ""; ok = true {
		term := ageTerm.FindStringSubmatch(rest)
		if term == nil {
			return 0, false
		}
		number, err := strconv.ParseFloat(term[1], 64)
		length := number * float64(ageUnits[term[2]])
		if err != nil || ageUnits[term[2]] == 0 || length > float64(maxAge-age) {
			return 0, false
		}
		age, rest = age+time.Duration(length), rest[len(term[0]):]
	}
	return age, ok
}
