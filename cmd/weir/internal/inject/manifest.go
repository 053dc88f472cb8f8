package inject

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxManifestBytes = 32 << 20
	// maxDocumentBytes is the largest request that Kubernetes takes. A document can take a hundred times its size in memory.
	maxDocumentBytes = 3 << 20
)

// podPaths lead from each kind of workload to its pod.
var podPaths = map[string][]string{
	"Pod":                   {},
	"PodTemplate":           {"template"},
	"Deployment":            {"spec", "template"},
	"StatefulSet":           {"spec", "template"},
	"DaemonSet":             {"spec", "template"},
	"ReplicaSet":            {"spec", "template"},
	"ReplicationController": {"spec", "template"},
	"Job":                   {"spec", "template"},
	"CronJob":               {"spec", "jobTemplate", "spec", "template"},
	"Rollout":               {"spec", "template"}, // Argo's
	"DeploymentConfig":      {"spec", "template"}, // OpenShift's
}

var (
	// separator is a line between documents. YAML allows none of these inside a value.
	separator = regexp.MustCompile(`(?m)^((---|\.\.\.)([ \t]+(#.*)?)?|%YAML .*)(\n|\z)`)
	lineEnds  = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
)

// Manifest adds the sidecar to every workload in a stream of YAML or JSON. Documents that need no change stay as they are.
func Manifest(in io.Reader, options Options) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxManifestBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxManifestBytes {
		return "", errors.New("it is larger than the limit of 32 MiB; split it")
	}
	// Files that were joined may each have had a byte order mark.
	text := lineEnds.Replace(string(bytes.ReplaceAll(data, []byte("\ufeff"), nil)))
	var out strings.Builder
	m, start, line := &manifest{options: options}, 0, 1
	for _, gap := range append(separator.FindAllStringIndex(text, -1), []int{len(text), len(text)}) {
		injected, err := m.document(text[start:gap[0]])
		if err != nil {
			return "", fmt.Errorf("the document that begins on line %d: %w", line, err)
		}
		out.WriteString(injected)
		out.WriteString(text[gap[0]:gap[1]])
		line += strings.Count(text[start:gap[1]], "\n")
		start = gap[1]
	}
	if m.pods == 0 {
		return "", errors.New("it holds no Pod, Deployment, StatefulSet, DaemonSet, Job or other workload")
	}
	return out.String(), nil
}

type manifest struct {
	options Options
	pods    int // seen so far, changed or not
}

func (m *manifest) document(text string) (string, error) {
	if len(text) > maxDocumentBytes {
		return "", errors.New("it is larger than the limit of 3 MiB for one document; if it is a List, make a document of each item")
	}
	doc, err := parse(text)
	if doc == nil {
		return text, err
	}
	edits, err := m.object(doc.root(), nil)
	if len(edits) == 0 {
		return text, err
	}
	return doc.edited(edits)
}

// object plans for the object at path.
func (m *manifest) object(object *yaml.Node, path []string) ([]edit, error) {
	kind := text(find(object, "kind"))
	if items := find(object, "items"); items != nil && strings.HasSuffix(kind, "List") {
		var all []edit
		for i, item := range items.Content {
			edits, err := m.object(item, slices.Concat(path, []string{"items", strconv.Itoa(i)}))
			if err != nil {
				return nil, err
			}
			all = append(all, edits...)
		}
		return all, nil
	}
	podPath, isWorkload := podPaths[kind]
	template := find(object, podPath...)
	if !isWorkload || template == nil {
		return nil, nil
	}
	m.pods++
	edits, err := m.pod(template)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", kind, text(find(object, "metadata", "name")), err)
	}
	for i := range edits {
		edits[i].path = slices.Concat(path, podPath, edits[i].path)
	}
	return edits, nil
}

func (m *manifest) pod(template *yaml.Node) ([]edit, error) {
	var pod Pod
	if err := template.Load(&pod, keysChecked); err != nil {
		return nil, err
	}
	return plan(&pod, m.options)
}
