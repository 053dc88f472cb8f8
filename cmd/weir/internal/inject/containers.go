package inject

import (
	"encoding/json"
	"errors"
	"fmt"
)

// Options are what the containers take from the command line.
type Options struct {
	Image         string
	RedirectImage string
	// Resources are the sidecar's requests and limits, as JSON.
	Resources string
}

// DefaultOptions are the chart's defaults too.
func DefaultOptions() Options {
	return Options{
		Image: "weir", RedirectImage: "weir-redirect",
		Resources: `{"requests":{"cpu":"100m","memory":"128Mi"},"limits":{"memory":"512Mi"}}`,
	}
}

// Check refuses options that would make a broken pod.
func (o Options) Check() error {
	if o.Image == "" || o.RedirectImage == "" {
		return errors.New("--image and --redirect-image must not be empty")
	}
	var resources map[string]map[string]json.RawMessage
	if json.Unmarshal([]byte(o.Resources), &resources) != nil {
		return fmt.Errorf("--resources takes JSON, such as %s", DefaultOptions().Resources)
	}
	return nil
}

var volumes = []struct{ name, source string }{
	{"weir-config", `"configMap": {"name": "` + ConfigName + `"}`},
	{"weir-policies", `"configMap": {"name": "` + PoliciesName + `"}`},
	// Readable without an fsGroup, which is the pod's to choose. Only the sidecar mounts it.
	{"weir-keys", `"secret": {"secretName": "` + KeysName + `"}`},
	// The namespace's own, for a credential that the injector does not hand out.
	{"weir-credentials", `"secret": {"secretName": "weir-credentials", "optional": true}`},
	// It holds no record: in Kubernetes a sidecar takes custody only into Redis, or a volume that is said to persist.
	{"weir-data", `"emptyDir": {}`},
}

// environment returns a container's keys for the variables that proxy.yaml and the commands may use.
//
// Pods share the store of their Kubernetes namespace unless they ask otherwise. So its name survives any renaming of a
// workload, and what a finished Job has left in it is delivered by its neighbours.
func environment(pod *Pod) string {
	store := "$(WEIR_NAMESPACE)"
	if own := pod.annotation(storeAnnotation); own != "" {
		store += "." + own
	}
	variables := fmt.Sprintf(`"env": [
		{"name": "WEIR_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
		{"name": "WEIR_SERVICE", "value": %s},
		{"name": "WEIR_STORE", "value": %s}
	]`, quote(pod.service()), quote(store))
	if pod.hasVolume("weir-config") { // its admin API is its own affair
		return variables
	}
	return variables + `, "envFrom": [{"configMapRef": {"name": "` + EnvironmentName + `"}}]`
}

// sidecarContainer is a native sidecar: it is ready before the service starts, and stops after it.
//
// Its probes run inside it. Istio sends HTTP probes through its own proxy, which may start only after this container has
// passed its startup probe, and the pod would hang.
func sidecarContainer(options Options, environment string) string {
	return fmt.Sprintf(`{
		"name": "weir",
		"image": %s,
		"restartPolicy": "Always",
		"args": ["proxy", "--config=/etc/weir/proxy.yaml", "--log-format=json"],
		%s,
		"ports": [{"name": "weir-admin", "containerPort": 9644}, {"name": "weir-metrics", "containerPort": 9645}],
		"startupProbe": {
			"exec": {"command": ["/usr/bin/weir", "probe", "http://127.0.0.1:9645/readyz"]},
			"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 120
		},
		"livenessProbe": {
			"exec": {"command": ["/usr/bin/weir", "probe", "http://127.0.0.1:9645/healthz"]},
			"periodSeconds": 20, "timeoutSeconds": 10, "failureThreshold": 3
		},
		"resources": %s,
		"securityContext": {
			"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532,
			"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
			"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}
		},
		"volumeMounts": [
			{"name": "weir-config", "mountPath": "/etc/weir", "readOnly": true},
			{"name": "weir-policies", "mountPath": "/etc/weir-policies", "readOnly": true},
			{"name": "weir-keys", "mountPath": "/etc/weir-keys", "readOnly": true},
			{"name": "weir-credentials", "mountPath": "/etc/weir-credentials", "readOnly": true},
			{"name": "weir-data", "mountPath": "/var/lib/weir"}
		]
	}`, quote(options.Image), environment, options.Resources)
}

func redirectContainer(options Options, environment string) string {
	return fmt.Sprintf(`{
		"name": "weir-redirect",
		"image": %s,
		"args": ["redirect", "install", "--config=/etc/weir/proxy.yaml"],
		%s,
		"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}},
		"securityContext": {
			"runAsNonRoot": false, "runAsUser": 0,
			"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
			"capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}
		},
		"volumeMounts": [{"name": "weir-config", "mountPath": "/etc/weir", "readOnly": true}]
	}`, quote(options.RedirectImage), environment)
}
