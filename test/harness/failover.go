package harness

import (
	"encoding/json"
	"net/http"

	"github.com/weirmq/weir/internal/httpapi"
)

// Failover runs `weir failover` against this sidecar, whatever its exit status.
func (s *Sidecar) Failover(args ...string) Result {
	s.t.Helper()
	return Weir(s.t, append([]string{"failover", "--admin", s.Admin}, args...)...)
}

// StartFailover is Failover in the background.
func (s *Sidecar) StartFailover(args ...string) *Process {
	s.t.Helper()
	return StartWeir(s.t, append([]string{"failover", "--admin", s.Admin}, args...)...)
}

// FailoverStatus returns the fleet as this sidecar sees it.
func (s *Sidecar) FailoverStatus() (status httpapi.FailoverStatus) {
	s.t.Helper()
	code, body := Get(s.t, "http://"+s.Admin+httpapi.FailoverPath)
	if code != http.StatusOK {
		s.t.Fatalf("the status of %s: %s", s.Name, body)
	}
	must(s.t, json.Unmarshal([]byte(body), &status))
	return status
}
