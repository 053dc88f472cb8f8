package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/encrypted"
)

// HandleStoreFormat adds the routes that show and raise the format of the sidecar's store.
func (s *Server) HandleStoreFormat(formats store.Formats) {
	show := func(w http.ResponseWriter, r *http.Request) {
		format, err := formats.Format(r.Context())
		if err != nil {
			httpapi.Fail(w, http.StatusServiceUnavailable, err)
			return
		}
		httpapi.Respond(w, httpapi.StoreFormat{Format: format, Newest: store.NewestFormat})
	}
	s.Handle("GET "+httpapi.StoreFormatPath, Reader, show)
	s.Handle("POST "+httpapi.StoreUpgradePath, Operator, func(w http.ResponseWriter, r *http.Request) {
		err := s.audited(r, "upgrade", url.Values{}, func() (string, error) {
			if err := formats.RaiseFormat(r.Context()); err != nil {
				return "not upgraded", err
			}
			return fmt.Sprintf("the store has format %d", store.NewestFormat), nil
		})
		switch {
		case errors.Is(err, store.ErrOlderSidecars):
			httpapi.Fail(w, http.StatusConflict, err)
		case err != nil:
			httpapi.Fail(w, http.StatusServiceUnavailable, err)
		default:
			s.log.Info("an operator has upgraded the store, which earlier releases can no longer use", "format", store.NewestFormat, "from", r.RemoteAddr)
			show(w, r)
		}
	})
}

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
