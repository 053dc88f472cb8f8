package yamlfile

import (
	"fmt"
	"strings"
)

// Suggest returns `; did you mean "x"?` for the choice closest to word, or "" if none is close.
func Suggest(word string, choices []string) string {
	word = strings.ToLower(word)
	best, bestDistance := "", len(word)/3+2
	for _, choice := range choices {
		if len(word) > 2*len(choice)+8 {
			continue
		}
		d := editDistance(word, strings.ToLower(choice))
		if d >= min(len(word), len(choice)) {
			continue // nothing in common
		}
		if d < bestDistance {
			best, bestDistance = choice, d
		}
	}
	for _, choice := range choices {
		if best == "" && min(len(word), len(choice)) >= 4 && (strings.Contains(choice, word) || strings.Contains(word, choice)) {
			best = choice
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// editDistance counts insertions, deletions, substitutions and swaps of neighbours.
func editDistance(a, b string) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range above {
		above[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			cost := 1
			if a[i-1] == b[j-1] {
				cost = 0
			}
			row[j] = min(above[j]+1, row[j-1]+1, above[j-1]+cost)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, above, row = above, row, older
	}
	return above[len(b)]
}
