package cli

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// printable spells out whatever a terminal would act on or hide: control
// characters, line breaks, direction overrides and bytes that are not UTF-8.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// printableLines is printable, but keeps line breaks.
func printableLines(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\n\t", "\n  "), "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

// countOf gives "1 record" or "2 records".
func countOf[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
