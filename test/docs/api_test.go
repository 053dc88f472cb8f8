package docs

import (
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

type route struct{ method, path, role string }

func documentedRoutes(t *testing.T) (routes []route) {
	for _, row := range readPage(t, "docs/look-up/admin-api.md").rows(t, "Route") {
		for _, span := range codeIn(row[0]) {
			method, target, _ := strings.Cut(span, " ")
			path, _, _ := strings.Cut(target, "?")
			routes = append(routes, route{method, path, strings.TrimSpace(row[1])})
		}
	}
	return routes
}

func TestEveryRouteIsDocumented(t *testing.T) {
	t.Parallel()
	routes, ofFleet := documentedRoutes(t), readPage(t, "docs/run/fleet.md").prose
	for _, found := range regexp.MustCompile(`"(?:[A-Z]+ )?(/api/v\d[\w/]*)"`).FindAllStringSubmatch(strings.Join(sources(t, false), ""), -1) {
		if !slices.ContainsFunc(routes, func(r route) bool { return r.path == found[1] }) && !strings.Contains(ofFleet, " "+found[1]+"`") {
			t.Errorf("add a row for %s to docs/look-up/admin-api.md", found[1])
		}
	}
}

func TestEveryDocumentedRouteAnswersItsRole(t *testing.T) {
	t.Parallel()
	const suffix = "-0123456789abcdef"
	roles, dir := []string{"none", "reporter", "reader", "operator"}, t.TempDir()
	for _, role := range roles[2:] {
		harness.WriteFile(t, filepath.Join(dir, role), role+suffix)
	}
	harness.WriteFile(t, filepath.Join(dir, "users"), "ledger:reporter:reporter"+suffix)
	cfg := harness.WriteFile(t, filepath.Join(dir, "proxy.yaml"), "admin: {read_token_file: reader, operator_token_file: operator, users_file: users}")
	dev := harness.StartDev(t, "--brokers", "1", "--config", cfg)
	for _, r := range documentedRoutes(t) {
		for _, role := range roles {
			request, err := http.NewRequestWithContext(t.Context(), r.method, "http://"+dev.Admin+r.path, nil)
			if err != nil {
				t.Fatal(err)
			}
			request.Header.Set("Authorization", "Bearer "+role+suffix)
			answer, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(answer.Body)
			answer.Body.Close()
			refused := answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
			allowed := r.role == "none" || role == r.role || role == "operator"
			if refused == allowed || answer.StatusCode == http.StatusNotFound || answer.StatusCode == http.StatusMethodNotAllowed {
				t.Errorf("%s %s is documented for %s, and %s gets %s: %.200s", r.method, r.path, r.role, role, answer.Status, body)
			}
		}
	}
}
