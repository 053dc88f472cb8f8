package inject

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// maxReviewBytes is twice the API server's own limit on an object.
const maxReviewBytes = 6 << 20

// maxStoreName is the limit of store.namespace.
const maxStoreName = 63

type review struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Request    *reviewRequest  `json:"request,omitempty"`
	Response   *reviewResponse `json:"response,omitempty"`
}

type reviewRequest struct {
	UID, Namespace string
	Object         Pod
}

type reviewResponse struct {
	UID       string   `json:"uid"`
	Allowed   bool     `json:"allowed"`
	Status    *refusal `json:"status,omitempty"`
	PatchType string   `json:"patchType,omitempty"`
	Patch     []byte   `json:"patch,omitempty"`
}

type refusal struct {
	Message string `json:"message"`
}

// Webhook is a mutating admission webhook for pods.
type Webhook struct {
	Options Options
	// CheckNamespace returns why a namespace's pods may have no sidecar, or nil.
	CheckNamespace func(namespace string) error
}

func (h Webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked review
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewBytes)).Decode(&asked)
	if err != nil || asked.Request == nil {
		http.Error(w, "the body must be an AdmissionReview of a pod, of at most 6 MiB", http.StatusBadRequest)
		return
	}
	response := &reviewResponse{UID: asked.Request.UID}
	response.Patch, err = h.patch(asked.Request)
	response.Allowed = err == nil
	if err != nil {
		response.Status = &refusal{Message: err.Error()}
	}
	if response.Patch != nil {
		response.PatchType = "JSONPatch"
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview", Response: response}) // the caller has gone
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (h Webhook) patch(request *reviewRequest) ([]byte, error) {
	edits, err := plan(&request.Object, h.Options)
	if len(edits) == 0 {
		return nil, err
	}
	if err := h.CheckNamespace(request.Namespace); err != nil {
		return nil, err
	}
	if own := request.Object.annotation(storeAnnotation); own != "" && len(request.Namespace+"."+own) > maxStoreName {
		return nil, fmt.Errorf("the store's name %s.%s has more than %d characters; shorten the annotation %s", request.Namespace, own, maxStoreName, storeAnnotation)
	}
	type operation struct {
		Op    string          `json:"op"`
		Path  string          `json:"path"`
		Value json.RawMessage `json:"value"`
	}
	var operations []operation
	for _, e := range edits {
		pointer := ""
		for _, step := range e.path {
			pointer += "/" + pointerEscapes.Replace(step)
		}
		operations = append(operations, operation{"add", pointer, e.value})
	}
	return json.Marshal(operations)
}
