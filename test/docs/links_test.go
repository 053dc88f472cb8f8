package docs

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// anchors returns those that GitHub gives to the page's headings.
func (p page) anchors() (anchors []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestLinksResolve(t *testing.T) {
	t.Parallel()
	pages, anchors := manual(t), map[string][]string{}
	for _, p := range pages {
		anchors[p.path] = p.anchors()
	}
	for _, p := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(p.prose, -1) {
			target := p.path
			if link[1] != "" {
				target = path.Join(path.Dir(p.path), link[1])
			}
			if _, err := os.Stat(harness.Path(t, target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.path, target)
			} else if link[2] != "" && !slices.Contains(anchors[target], link[2]) {
				t.Errorf("%s links to #%s, which is no heading of %s", p.path, link[2], target)
			}
		}
	}
}

func TestReadmeListsEachPageOnce(t *testing.T) {
	t.Parallel()
	pages := manual(t)
	_, table, _ := strings.Cut(pages[0].prose, "\n## Manual\n")
	for _, p := range pages[1:] {
		if n := strings.Count(table, "("+p.path+")"); n != 1 {
			t.Errorf("the README's table of pages has %s %d times", p.path, n)
		}
	}
}

func TestNamedFoldersTargetsAndTestsExist(t *testing.T) {
	t.Parallel()
	makefile, tests := read(t, "Makefile"), strings.Join(sources(t, true), "")
	inRepository := regexp.MustCompile(`^(broker|cmd|deploy|dlq|examples|idempotency|internal|policy|proxy|test)/[\w./-]*$`)
	target, test := regexp.MustCompile(`^make ([a-z-]+)`), regexp.MustCompile(`^(Test[A-Z]\w*)\*?$`)
	for _, p := range manual(t) {
		for _, span := range codeIn(p.prose) {
			exists := true
			if inRepository.MatchString(span) {
				_, err := os.Stat(harness.Path(t, span))
				exists = err == nil
			} else if found := target.FindStringSubmatch(span); found != nil {
				exists = strings.Contains(makefile, "\n"+found[1]+":")
			} else if found := test.FindStringSubmatch(span); found != nil {
				exists = strings.Contains(tests, "func "+found[1])
			}
			if !exists {
				t.Errorf("%s names `%s`, which does not exist", p.path, span)
			}
		}
	}
}
