package injector

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth"
)

const (
	serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount"
	apiTimeout     = 30 * time.Second
)

var (
	errNotFound = errors.New("not found")
	errConflict = errors.New("conflict")
)

// api calls the API server as the pod's service account.
type api struct {
	url    string
	token  func() string
	client *http.Client
}

func newAPI() (*api, error) {
	host := os.Getenv("KUBERNETES_SERVICE_HOST")
	if host == "" {
		return nil, errors.New("the injector runs in a pod, and KUBERNETES_SERVICE_HOST is not set; install the chart in deploy/helm/weir")
	}
	token, err := auth.Secret(filepath.Join(serviceAccount, "token"), nil)
	if err != nil {
		return nil, err
	}
	secure, err := auth.NewClientTLS(auth.TLSFiles{CAFile: filepath.Join(serviceAccount, "ca.crt")}, "", nil)
	if err != nil {
		return nil, err
	}
	return &api{
		url: "https://" + net.JoinHostPort(host, os.Getenv("KUBERNETES_SERVICE_PORT")), token: token,
		client: &http.Client{Timeout: apiTimeout, Transport: &http.Transport{TLSClientConfig: secure.Config(host), MaxIdleConnsPerHost: namespacesAtOnce}},
	}, nil
}

func (a *api) call(ctx context.Context, method, path, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, a.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+a.token())
	request.Header.Set("Content-Type", contentType)
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	switch {
	case err != nil || response.StatusCode < http.StatusMultipleChoices:
		return data, err
	case response.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s %s: %w", method, path, errNotFound)
	case response.StatusCode == http.StatusConflict:
		return nil, fmt.Errorf("%s %s: %w", method, path, errConflict)
	}
	var status struct{ Message string }
	_ = json.Unmarshal(data, &status) // a proxy's error has no message
	return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, status.Message)
}

func get[T any](ctx context.Context, a *api, path string) (object T, err error) {
	data, err := a.call(ctx, http.MethodGet, path, "", nil)
	if err == nil {
		err = json.Unmarshal(data, &object)
	}
	return object, err
}

func send[T any](ctx context.Context, a *api, method, path, contentType string, object T) error {
	body, err := json.Marshal(object)
	if err == nil {
		_, err = a.call(ctx, method, path, contentType, body)
	}
	return err
}

// apply makes or updates an object. Unlike a POST, it can be permitted for one name alone.
func apply[T any](ctx context.Context, a *api, path string, object T) error {
	return send(ctx, a, http.MethodPatch, path+"?fieldManager=weir-injector&force=true", "application/apply-patch+yaml", object)
}

type header struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   metadata `json:"metadata"`
}

type metadata struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels,omitempty"`
}

func newHeader(apiVersion, kind, name string) header {
	return header{apiVersion, kind, metadata{name, map[string]string{"app.kubernetes.io/managed-by": "weir-injector"}}}
}

// files are the contents of a Secret, by name.
type files map[string][]byte

type secret struct {
	header
	Data files `json:"data"`
}

type configMap struct {
	header
	Data       map[string]string `json:"data"`
	BinaryData files             `json:"binaryData,omitempty"`
}

func collectionPath(namespace, resource string) string {
	return fmt.Sprintf("/api/v1/namespaces/%s/%s", namespace, resource)
}

func secretPath(namespace, name string) string {
	return collectionPath(namespace, "secrets") + "/" + name
}

func configMapPath(namespace, name string) string {
	return collectionPath(namespace, "configmaps") + "/" + name
}

func (a *api) applySecret(ctx context.Context, namespace, name string, data files) error {
	return apply(ctx, a, secretPath(namespace, name), secret{newHeader("v1", "Secret", name), data})
}

func (a *api) applyConfigMap(ctx context.Context, namespace, name string, contents configMap) error {
	contents.header = newHeader("v1", "ConfigMap", name)
	return apply(ctx, a, configMapPath(namespace, name), contents)
}
