//go:build deploy

package deploy

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// This file does a kubelet's work. Each pod gets a network namespace and an address. A container of the image weir runs as
// its user in a root of its own, with the arguments, variables and files that the API server has for it, unchanged. Other
// images' programs are the host's, and only their paths are moved.

type metadata struct {
	Name, Namespace, UID string
	Labels, Annotations  map[string]string
}

type probe struct {
	HTTPGet *struct{ Path, Port, Scheme string }
	Exec    *struct{ Command []string }
}

type container struct {
	Name, Image   string
	RestartPolicy string
	Command, Args []string
	Env           []struct {
		Name, Value string
		ValueFrom   struct{ FieldRef struct{ FieldPath string } }
	}
	EnvFrom []struct{ ConfigMapRef struct{ Name string } }
	Ports   []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts                                []struct{ Name, MountPath string }
	StartupProbe, LivenessProbe, ReadinessProbe *probe
	Lifecycle                                   struct{ PreStop probe }
}

type volume struct {
	Name      string
	ConfigMap *struct{ Name string }
	Secret    *struct {
		SecretName string
		Optional   bool
	}
	Projected *struct{} // the service account's
}

type podObject struct {
	Metadata metadata
	Spec     struct {
		ServiceAccountName            string
		TerminationGracePeriodSeconds int
		InitContainers, Containers    []container
		Volumes                       []volume
	}
}

// pod runs its init containers, or if it has none its container. The test plays the service.
type pod struct {
	podObject
	*harness.Process
	c         *cluster
	ip, root  string
	network   *harness.Host
	container container
	env       []string
}

func (c *cluster) findPod(namespace, app string) (found podObject) {
	harness.Eventually(c.t, "a pod of "+app, func() bool {
		for _, found = range get[struct{ Items []podObject }](c, in(namespace, "pods?labelSelector=app.kubernetes.io/name%3D"+app)).Items {
			return true
		}
		return false
	})
	return found
}

func (c *cluster) run(object podObject) *pod {
	p := &pod{podObject: object, c: c, ip: c.ip(object.Metadata.Namespace, object.Metadata.Name)}
	p.connect()
	return p.restartAs(object)
}

// restartAs runs a StatefulSet's next pod of the same name, which has the same volume.
func (p *pod) restartAs(object podObject) *pod {
	p.podObject = object
	// A StatefulSet's pods keep their root, and with it their data.
	p.root = p.c.path(filepath.Join("pods", object.Metadata.Namespace, object.Metadata.Name))
	containers := object.Spec.InitContainers
	if len(containers) == 0 {
		containers = object.Spec.Containers
	}
	for _, p.container = range containers {
		p.layOut()
		command := p.command(slices.Concat(p.container.Command, p.container.Args)...)
		if len(object.Spec.InitContainers) > 0 && p.container.RestartPolicy != "Always" {
			harness.MustRun(p.c.t, command)
		} else {
			p.Process = harness.Start(p.c.t, command)
		}
	}
	p.waitProbe(p.container.StartupProbe)
	p.setStatus(fmt.Sprintf(`{"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}]}`, p.ip))
	return p
}

// connect gives the pod its address, and those of the Services that select it.
func (p *pod) connect() {
	t := p.c.t
	p.network = harness.NewHost(t)
	p.c.links++
	link := fmt.Sprint("pod", p.c.links)
	harness.IP(t, fmt.Sprintf("link add %s type veth peer name eth0 netns %d", link, p.network.Thread), "link set "+link+" master pods up")
	lines := []string{"link set lo up", "address add " + p.ip + "/16 dev eth0", "link set eth0 up"}
	for _, s := range p.c.services() {
		if app := s.Spec.Selector["app.kubernetes.io/name"]; s.Spec.ClusterIP != "None" && app != "" && app == p.Metadata.Labels["app.kubernetes.io/name"] {
			lines = append(lines, "address add "+s.Spec.ClusterIP+"/16 dev eth0")
		}
	}
	p.network.Do(func() { harness.IP(t, lines...) })
}

func (p *pod) layOut() {
	t, namespace := p.c.t, p.Metadata.Namespace
	p.write("/etc", map[string][]byte{"hosts": []byte(p.c.hosts())})
	if binary := filepath.Join(p.root, "usr/bin/weir"); os.MkdirAll(filepath.Dir(binary), 0o755) == nil {
		_ = os.Link(p.c.binary(), binary) // it is there already after a restart
	}
	for _, mount := range p.container.VolumeMounts {
		v := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == mount.Name })]
		p.write(mount.MountPath, p.contents(v))
		if v.ConfigMap == nil && v.Secret == nil && v.Projected == nil {
			must(t, os.Chown(filepath.Join(p.root, mount.MountPath), 65532, 65532))
		}
	}
	p.env = []string{"KUBERNETES_SERVICE_HOST=" + apiHost, "KUBERNETES_SERVICE_PORT=6443"}
	for _, from := range p.container.EnvFrom {
		for name, value := range p.c.configMap(namespace, from.ConfigMapRef.Name) {
			p.env = append(p.env, name+"="+value)
		}
	}
	fields := map[string]string{
		"metadata.namespace":                              namespace,
		"metadata.labels['apps.kubernetes.io/pod-index']": p.Metadata.Labels["apps.kubernetes.io/pod-index"],
	}
	for _, variable := range p.container.Env {
		p.env = append(p.env, variable.Name+"="+p.expand(variable.Value)+fields[variable.ValueFrom.FieldRef.FieldPath])
	}
}

// contents waits for a volume's object, as a kubelet does.
func (p *pod) contents(v volume) map[string][]byte {
	c, namespace, files := p.c, p.Metadata.Namespace, map[string][]byte{}
	switch {
	case v.ConfigMap != nil:
		for name, text := range c.configMap(namespace, v.ConfigMap.Name) {
			files[name] = []byte(text)
		}
	case v.Secret != nil:
		if _, err := c.call(http.MethodGet, in(namespace, "secrets/"+v.Secret.SecretName), ""); err == nil || !v.Secret.Optional {
			files = c.secret(namespace, v.Secret.SecretName)
		}
	case v.Projected != nil:
		request := await[struct{ Status struct{ Token string } }](c, http.MethodPost, in(namespace, "serviceaccounts/"+p.Spec.ServiceAccountName+"/token"), "{}")
		authority, err := os.ReadFile(c.path("apiserver.crt"))
		must(c.t, err)
		files["token"], files["ca.crt"] = []byte(request.Status.Token), authority
	}
	return files
}

func (p *pod) write(folder string, files map[string][]byte) {
	must(p.c.t, os.MkdirAll(filepath.Join(p.root, folder), 0o755))
	for name, content := range files {
		must(p.c.t, os.WriteFile(filepath.Join(p.root, folder, name), content, 0o644))
	}
}

func (p *pod) expand(text string) string {
	for _, variable := range p.env {
		name, value, _ := strings.Cut(variable, "=")
		text = strings.ReplaceAll(text, "$("+name+")", value)
	}
	return text
}

// command runs in the container. For Weir's images, args follow the entry point.
func (p *pod) command(args ...string) harness.Command {
	line := []string{"--net", "--target", fmt.Sprint(p.network.Thread)}
	paths := strings.NewReplacer("/var/lib/", p.root+"/var/lib/", "/etc/", p.root+"/etc/")
	switch p.container.Image {
	case "weir":
		line = append(line, "--root="+p.root, "--wd="+p.root, "--setuid=65532", "--setgid=65532", "/usr/bin/weir")
		paths = strings.NewReplacer()
	case "weir-redirect":
		line = append(line, p.c.binary())
	}
	for _, arg := range args {
		line = append(line, paths.Replace(p.expand(arg)))
	}
	return harness.Command{Name: p.Metadata.Name, Path: harness.Need(p.c.t, "nsenter"), Args: line, Env: p.env}
}

// weir is `kubectl exec POD -- weir`.
func (p *pod) weir(stdin string, args ...string) harness.Result {
	command := p.command(args...)
	command.Stdin = stdin
	return harness.Run(p.c.t, command)
}

func (p *pod) checkRunning() {
	if !p.Running() {
		p.c.t.Fatalf("%s has exited: %s", p.Metadata.Name, p.Log())
	}
}

func (p *pod) waitWeir(stdin string, args ...string) (stdout string) {
	p.c.t.Helper()
	harness.Retry(p.c.t, fmt.Sprint("weir ", args), func() error {
		p.checkRunning()
		result := p.weir(stdin, args...)
		stdout = result.Stdout
		if result.Code != 0 {
			p.c.t.Logf("trying weir %v again: %s", args, result.Stderr)
			time.Sleep(200 * time.Millisecond) // each try is a process
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
	return stdout
}

// probeClient checks no certificate, like a kubelet.
var probeClient = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{
	TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
}}

func (p *pod) probe(check *probe) error {
	var url string
	for _, port := range p.container.Ports {
		if port.Name == check.HTTPGet.Port {
			url = fmt.Sprintf("%s://%s:%d%s", strings.ToLower(check.HTTPGet.Scheme), p.ip, port.ContainerPort, check.HTTPGet.Path)
		}
	}
	response, err := probeClient.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	return nil
}

func (p *pod) waitProbe(check *probe) {
	switch {
	case check != nil && check.Exec != nil:
		if check.Exec.Command[0] != "/usr/bin/weir" {
			p.c.t.Fatalf("the image has no %s", check.Exec.Command[0])
		}
		p.waitWeir("", check.Exec.Command[1:]...)
	case check != nil && check.HTTPGet != nil:
		harness.Retry(p.c.t, "a probe of "+p.Metadata.Name, func() error {
			p.checkRunning()
			return p.probe(check)
		})
	}
}

func (p *pod) waitReady() *pod {
	p.waitProbe(p.container.LivenessProbe)
	p.waitProbe(p.container.ReadinessProbe)
	p.setStatus(`{"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}`)
	return p
}

func (p *pod) setStatus(status string) {
	await[struct{}](p.c, http.MethodPatch, in(p.Metadata.Namespace, "pods/"+p.Metadata.Name+"/status"), `{"status": `+status+`}`)
}
