// Package inject adds the sidecar to a pod: to one in a manifest, or to one that an API server is admitting.
//
// Both go by plan, which reads a Pod and returns edits. It only ever adds, so fields that it does not know survive.
package inject

import (
	"cmp"
	"slices"
)

const (
	// Label asks for the sidecar, with the value "true" or "redirect".
	Label = "weir-inject"
	// storeAnnotation gives a service a store of its own, apart from that of its Kubernetes namespace.
	storeAnnotation = "weir-store"

	// ContainerName is the sidecar's.
	ContainerName = "weir"
	// AdminPort is where the console reaches a sidecar.
	AdminPort = 9644

	// The objects that a sidecar mounts from its own namespace.
	ConfigName   = "weir-sidecar-config"
	PoliciesName = "weir-sidecar-policies"
	KeysName     = "weir-sidecar-keys"
	// EnvironmentName has the variables with which `weir dlq`, run in the container, reaches its sidecar.
	EnvironmentName = "weir-sidecar-env"
)

// Pod is what Weir reads of a pod, or of a workload's template.
type Pod struct {
	Metadata *struct {
		Name, Namespace     string
		Labels, Annotations map[string]string
	}
	Spec struct {
		HostNetwork                   bool   `yaml:"hostNetwork"`
		TerminationGracePeriodSeconds *int64 `yaml:"terminationGracePeriodSeconds"`
		Containers                    []container
		InitContainers                []container `yaml:"initContainers"`
		Volumes                       []volume
	}
}

type container struct {
	Name  string
	Ports []struct {
		ContainerPort int `yaml:"containerPort"`
		Protocol      string
	}
}

type volume struct {
	Name      string
	ConfigMap struct{ Name string } `yaml:"configMap"`
	Secret    struct {
		SecretName string `yaml:"secretName"`
	}
}

func (p *Pod) label(name string) string {
	if p.Metadata == nil {
		return ""
	}
	return p.Metadata.Labels[name]
}

func (p *Pod) annotation(name string) string {
	if p.Metadata == nil {
		return ""
	}
	return p.Metadata.Annotations[name]
}

func (p *Pod) containers() []container {
	return slices.Concat(p.Spec.InitContainers, p.Spec.Containers)
}

// HasSidecar reports whether the pod has a container of the sidecar's name.
func (p *Pod) HasSidecar() bool {
	return slices.ContainsFunc(p.containers(), func(c container) bool { return c.Name == ContainerName })
}

func (p *Pod) hasVolume(name string) bool {
	return slices.ContainsFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == name })
}

// Mounts reports whether the pod has a volume of the given ConfigMap or Secret.
func (p *Pod) Mounts(name string) bool {
	return slices.ContainsFunc(p.Spec.Volumes, func(v volume) bool { return v.ConfigMap.Name == name || v.Secret.SecretName == name })
}

// service is the name that the console shows.
func (p *Pod) service() string {
	return cmp.Or(p.label("app.kubernetes.io/name"), p.label("app"), p.Spec.Containers[0].Name)
}
