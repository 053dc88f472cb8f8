package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	defaultGraceSeconds = 30
	// sidecarGraceSeconds is shutdown_grace and the last deliveries, which come after the service's own time to stop.
	sidecarGraceSeconds = 30
)

var (
	sidecarPorts = []int{9092, AdminPort, 9645}
	storeName    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)
	// meshContainers bring up a pod's network, and so stay before the sidecar where they are first.
	meshContainers = []string{"istio-init", "istio-validation", "istio-proxy"}
)

// edit is JSON Patch's "add": it sets a key, or inserts into a list.
type edit struct {
	path  []string
	value json.RawMessage
}

type planner struct {
	pod   *Pod
	edits []edit
}

// plan returns the edits that give a pod the sidecar. There are none for a pod that has it, or that declines it.
func plan(pod *Pod, options Options) ([]edit, error) {
	mode := pod.label(Label)
	if pod.HasSidecar() || mode == "false" {
		return nil, nil
	}
	if err := check(pod); err != nil {
		return nil, err
	}
	p := &planner{pod: pod}
	p.addMetadata()
	p.addContainers(options, mode == "redirect")
	p.addVolumes()
	grace := int64(defaultGraceSeconds)
	if own := pod.Spec.TerminationGracePeriodSeconds; own != nil {
		grace = *own
	}
	p.add(strconv.FormatInt(grace+sidecarGraceSeconds, 10), "spec", "terminationGracePeriodSeconds")
	return p.edits, nil
}

func check(pod *Pod) error {
	if mode := pod.label(Label); !slices.Contains([]string{"", "true", "redirect"}, mode) {
		return fmt.Errorf("the label %s is %q; use 'true', 'redirect' or 'false'", Label, mode)
	}
	if store := pod.annotation(storeAnnotation); store != "" && !storeName.MatchString(store) {
		return fmt.Errorf("the annotation %s is %q; use small letters, digits and '-'", storeAnnotation, store)
	}
	if len(pod.Spec.Containers) == 0 {
		return errors.New("the pod has no containers")
	}
	if pod.Spec.HostNetwork {
		return errors.New("with hostNetwork the sidecar would serve everything on the node, under this pod's credential; take hostNetwork out")
	}
	for _, c := range pod.containers() {
		for _, port := range c.Ports {
			if slices.Contains(sidecarPorts, port.ContainerPort) && (port.Protocol == "" || port.Protocol == "TCP") {
				return fmt.Errorf("container %q uses port %d, which the sidecar needs; move it to another", c.Name, port.ContainerPort)
			}
		}
	}
	return nil
}

func (p *planner) add(value string, path ...string) {
	p.edits = append(p.edits, edit{path, json.RawMessage(value)})
}

func (p *planner) addMetadata() {
	metadata := p.pod.Metadata
	if metadata == nil {
		p.add("{}", "metadata")
	}
	if metadata == nil || metadata.Labels == nil {
		p.add("{}", "metadata", "labels")
	}
	if metadata == nil || metadata.Annotations == nil {
		p.add("{}", "metadata", "annotations")
	}
	if p.pod.label(Label) == "" {
		p.add(`"true"`, "metadata", "labels", Label) // the injector and the NetworkPolicies go by it
	}
	if p.pod.annotation("prometheus.io/scrape")+p.pod.annotation("prometheus.io/port") == "" {
		p.add(`"true"`, "metadata", "annotations", "prometheus.io/scrape")
		p.add(`"9645"`, "metadata", "annotations", "prometheus.io/port")
	}
	// The console is outside the mesh, and this port has mutual TLS of its own.
	p.addToAnnotation("traffic.sidecar.istio.io/excludeInboundPorts", strconv.Itoa(AdminPort))
	if !p.pod.hasVolume("weir-data") {
		// An emptyDir would otherwise keep the pod's node from being scaled away.
		p.addToAnnotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "weir-data")
	}
}

// addToAnnotation adds an item to a list with commas.
func (p *planner) addToAnnotation(name, item string) {
	list := strings.TrimSpace(p.pod.annotation(name))
	if list != "" {
		list += ","
	}
	p.add(quote(list+item), "metadata", "annotations", name)
}

// addContainers puts the sidecar before the pod's own init containers, which may write to Kafka too.
func (p *planner) addContainers(options Options, redirect bool) {
	existing := p.pod.Spec.InitContainers
	if existing == nil {
		p.add("[]", "spec", "initContainers")
	}
	at := 0
	for at < len(existing) && slices.Contains(meshContainers, existing[at].Name) {
		at++
	}
	if redirect {
		p.add(redirectContainer(options, environment(p.pod)), "spec", "initContainers", strconv.Itoa(at))
		at++
	}
	p.add(sidecarContainer(options, environment(p.pod)), "spec", "initContainers", strconv.Itoa(at))
}

// addVolumes leaves out those that the pod brings itself.
func (p *planner) addVolumes() {
	if p.pod.Spec.Volumes == nil {
		p.add("[]", "spec", "volumes")
	}
	at := len(p.pod.Spec.Volumes)
	for _, v := range volumes {
		if !p.pod.hasVolume(v.name) {
			p.add(fmt.Sprintf(`{"name": %s, %s}`, quote(v.name), v.source), "spec", "volumes", strconv.Itoa(at))
			at++
		}
	}
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}
