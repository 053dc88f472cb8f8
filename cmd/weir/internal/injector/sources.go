package injector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/weirmq/weir/cmd/weir/internal/inject"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy"
)

// configName is the chart's ConfigMap with proxy.yaml.
const configName = "weir-injector-config"

// sources are what every namespace gets a copy of.
type sources struct {
	Config, Policies configMap
	Shared           files
}

// goodSources returns the chart's files if a sidecar can start on them, and otherwise the last that were so, with the
// reason. A new pod has no last good policy of its own, so one typing error would keep every service's pods from starting.
// The chart's own namespace keeps the last good files.
func (in *injector) goodSources(ctx context.Context, r *root) (good *sources, problem error) {
	newest, err := in.readSources(ctx, configName, in.Policies)
	if err == nil {
		err = once(&in.written, "good sources", newest, func() error {
			if err := newest.check(r.sidecarKeys(in.Namespace, "")); err != nil {
				return fmt.Errorf("the sidecars' new files are not handed out: %w", err)
			}
			return in.applyConfigMaps(ctx, in.Namespace, newest)
		})
	}
	if err == nil {
		return newest, nil
	}
	last, lastErr := in.readSources(ctx, inject.ConfigName, inject.PoliciesName)
	return last, errors.Join(err, lastErr)
}

func (in *injector) readSources(ctx context.Context, config, policies string) (s *sources, err error) {
	s = new(sources)
	s.Config, err = get[configMap](ctx, in.api, configMapPath(in.Namespace, config))
	if err != nil {
		return nil, err
	}
	s.Policies, err = get[configMap](ctx, in.api, configMapPath(in.Namespace, policies))
	if err != nil {
		return nil, err
	}
	if in.SharedSecret == "" {
		return s, nil
	}
	shared, err := get[secret](ctx, in.api, secretPath(in.Namespace, in.SharedSecret))
	if err != nil {
		return nil, err
	}
	s.Shared = shared.Data
	return s, nil
}

// withShared adds the shared Secret's files to a namespace's own. Most tools call an authority ca.crt, so both are put in that.
func (s *sources) withShared(own files) (files, error) {
	keys := maps.Clone(own)
	for _, name := range slices.Sorted(maps.Keys(s.Shared)) {
		switch {
		case name == "ca.crt":
			keys[name] = slices.Concat(own[name], []byte("\n"), s.Shared[name])
		case own[name] != nil:
			return nil, fmt.Errorf("sidecar.sharedSecret has %s, which is the name of a file of Weir's own; rename it", name)
		default:
			keys[name] = s.Shared[name]
		}
	}
	return keys, nil
}

var keyFile = regexp.MustCompile(`/etc/weir-keys/([\w.-]+)([^$\w.-]|$)`)

// check loads the files as a sidecar with the given keys would. The chart gives this process a sidecar's variables for that.
func (s *sources) check(own files) error {
	keys, err := s.withShared(own)
	if err != nil {
		return err
	}
	for _, named := range keyFile.FindAllStringSubmatch(s.Config.Data["proxy.yaml"], -1) {
		if _, exists := keys[named[1]]; !exists {
			return fmt.Errorf("proxy.yaml names /etc/weir-keys/%s; add that file to the Secret in sidecar.sharedSecret", named[1])
		}
	}
	dir := filepath.Join(os.TempDir(), "weir-sidecar") // the same each time, and so is an error
	defer os.RemoveAll(dir)
	if err := cmp.Or(s.Config.writeTo(dir), s.Policies.writeTo(filepath.Join(dir, "policies"))); err != nil {
		return err
	}
	cfg, err := config.Load(filepath.Join(dir, "proxy.yaml"))
	if err != nil {
		return err
	}
	var options policy.Options
	if cfg.Team != "" {
		// Teams may then overlap. The name may come from a variable, and all files are checked whichever it is.
		options.Team = someTeam(filepath.Join(dir, "policies"))
	}
	set, err := policy.Load(filepath.Join(dir, "policies"), options)
	if err != nil {
		return err
	}
	return proxy.CheckSchemas(cfg, set)
}

func someTeam(folder string) string {
	paths, _ := policy.Files(folder) // Load reports what is wrong
	for _, path := range paths {
		if doc, _ := yamlfile.Open(path); doc != nil && doc.Text("team") != "" {
			return doc.Text("team")
		}
	}
	return ""
}

func (c *configMap) writeTo(dir string) error {
	contents := files{}
	maps.Copy(contents, c.BinaryData)
	for name, text := range c.Data {
		contents[name] = []byte(text)
	}
	err := os.MkdirAll(dir, 0o700)
	for name, content := range contents {
		err = cmp.Or(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return err
}

func (in *injector) applyConfigMaps(ctx context.Context, namespace string, from *sources) error {
	if err := in.api.applyConfigMap(ctx, namespace, inject.PoliciesName, from.Policies); err != nil {
		return err
	}
	return in.api.applyConfigMap(ctx, namespace, inject.ConfigName, from.Config)
}
