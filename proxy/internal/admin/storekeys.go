package admin

import (
	"net/http"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/store/encrypted"
)

// HandleStoreKeys adds the route that says which keys the sidecar's store needs.
func (s *Server) HandleStoreKeys(layer *encrypted.Store) {
	s.Handle("GET "+httpapi.StoreKeysPath, Reader, func(w http.ResponseWriter, r *http.Request) {
		status, err := layer.Status(r.Context())
		if err != nil {
			httpapi.Fail(w, http.StatusServiceUnavailable, err)
			return
		}
		httpapi.Respond(w, status)
	})
}
