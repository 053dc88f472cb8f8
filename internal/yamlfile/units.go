package yamlfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	quantity = regexp.MustCompile(`^\+?(\d[\d_]*(?:\.\d+)?|\.\d+)(e\+?\d+)? *([a-zµ]*) *`)
	// 50.000 is fifty to some and fifty thousand to others, and 1,5 is the reverse case.
	grouped = regexp.MustCompile(`\d[, ']\d|(^|\D)[1-9]\d{0,2}\.\d00(\D|$)`)
	months  = regexp.MustCompile(`\d ?M( |\d|$)`)

	errGrouped  = errors.New("is ambiguous: write decimals with a point and no trailing zeros, and thousands with nothing or _ between them")
	errNegative = errors.New("is negative")
)

// cutQuantity takes a number and its unit off the front of lower-case text.
func cutQuantity(text string) (number float64, unit, rest string, ok bool) {
	m := quantity.FindStringSubmatch(text)
	if m == nil {
		return 0, "", "", false
	}
	number, err := strconv.ParseFloat(strings.ReplaceAll(m[1], "_", "")+m[2], 64)
	return number, m[3], text[len(m[0]):], err == nil
}

func parseInt(text string) (int64, error) {
	if n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64); err == nil {
		return n, nil
	}
	if grouped.MatchString(text) {
		return 0, errGrouped
	}
	// Templates write 3.0 and 1e+06.
	n, unit, rest, ok := cutQuantity(strings.ToLower(text))
	if !ok || unit != "" || rest != "" || n != math.Trunc(n) || n >= math.MaxInt64 {
		return 0, errors.New("is not a whole number")
	}
	return int64(n), nil
}

var sizeUnits = map[string]float64{
	"": 1, "byte": 1, "bytes": 1,
	"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// ParseSize reads a size such as 512KiB or 1MB. An error is a predicate, to follow the text.
func ParseSize(text string) (int64, error) {
	if grouped.MatchString(text) {
		return 0, errGrouped
	}
	if strings.HasPrefix(text, "-") {
		return 0, errNegative
	}
	n, unit, rest, ok := cutQuantity(strings.ToLower(text))
	scale, known := sizeUnits[strings.TrimSuffix(unit, "b")]
	if !ok || !known || rest != "" {
		return 0, errors.New("is not a size, such as 512KiB, 1MB or 10GiB")
	}
	if unit == "" {
		return parseInt(text)
	}
	return int64(min(math.Round(n*scale), 1<<62)), nil
}

// FormatSize spells a size with the largest unit that divides it.
func FormatSize(n int64) string {
	for _, unit := range []string{"Ti", "T", "Gi", "G", "Mi", "M", "Ki", "k"} {
		if scale := int64(sizeUnits[strings.ToLower(unit)]); n != 0 && n%scale == 0 {
			return fmt.Sprintf("%d%sB", n/scale, unit)
		}
	}
	return fmt.Sprintf("%dB", n)
}

const day = 24 * time.Hour

var durationUnits = map[string]time.Duration{
	"us": time.Microsecond, "µs": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millis": time.Millisecond, "millisecond": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
	"d": day, "day": day, "w": 7 * day, "week": 7 * day,
}

func parseDuration(text string) (time.Duration, error) {
	switch {
	case text == "0":
		return 0, nil
	case grouped.MatchString(text):
		return 0, errGrouped
	case months.MatchString(text):
		return 0, errors.New("is ambiguous: write m for minutes, or a month as 30d")
	case strings.HasPrefix(text, "-"):
		return 0, errNegative
	}
	total := 0.0
	for rest := strings.ToLower(text); ; {
		n, unit, after, ok := cutQuantity(rest)
		if ok && unit == "" && after == "" {
			return 0, errors.New("has no unit; add ms, s, m, h or d, as in 100ms or 8s")
		}
		scale, known := durationUnits[unit]
		if !known {
			scale, known = durationUnits[strings.TrimSuffix(unit, "s")]
		}
		if !ok || !known {
			return 0, errors.New("is not a duration, such as 100ms, 8s, 1h30m or 7d")
		}
		total += n * float64(scale)
		rest = after
		if rest == "" {
			return time.Duration(min(math.Round(total), 1<<62)), nil
		}
	}
}

// FormatDuration spells a duration without the zero parts at its end.
func FormatDuration(d time.Duration) string {
	switch {
	case d == 0:
		return "0s"
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return strings.TrimSuffix(d.String(), "0s")
	}
	return d.String()
}
