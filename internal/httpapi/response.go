package httpapi

import (
	"net/http"

	"github.com/weirmq/weir/internal/jsonl"
)

// UserHeader carries the name that a caller claims, for the audit log.
const UserHeader = "Weir-User"

// RoleHeader, with the value "reader", gives up an operator's rights for one request.
const RoleHeader = "Weir-Role"

// failure is the body of every error.
type failure struct {
	Error string `json:"error"`
}

// Respond sends a successful response in JSON.
func Respond[T any](w http.ResponseWriter, body T) { writeJSON(w, http.StatusOK, body) }

// Fail responds with {"error": "..."}.
func Fail(w http.ResponseWriter, status int, err error) { writeJSON(w, status, failure{err.Error()}) }

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = jsonl.Write(w, body) // the caller has gone
}
