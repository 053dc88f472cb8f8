package doctor

import (
	"context"
	"fmt"

	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy"
)

const registryCheck = "schemas"

// registry checks the schema registry, and the subjects that the policy demands of the topics given.
func (d *doctor) registry(ctx context.Context, set *policy.Set) {
	if err := proxy.CheckSchemas(d.cfg, set); err != nil {
		d.add(Failure, registryCheck, "the policy needs a schema registry", err.Error())
	}
	if d.cfg.SchemaRegistry == nil {
		return
	}
	options, err := proxy.CheckRegistry(d.cfg)
	if err != nil {
		d.credentials(err)
		return
	}
	if d.cfg.SchemaRegistry.Exposed() {
		d.add(Warning, registryCheck, "the password or token goes to the registry without encryption", "use an https URL")
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	registry, err := schema.Open(options)
	if err == nil {
		defer registry.Close()
		err = registry.Ping(ctx)
	}
	if err != nil {
		d.add(Failure, registryCheck, fmt.Sprintf("the registry at %s cannot be asked: %v", options.URL, err),
			"check schema_registry; until then, records whose schemas the sidecar has not seen are not delivered")
		return
	}
	d.add(Fine, registryCheck, "the registry at "+options.URL+" responds", "")
	for _, topic := range d.Topics {
		for _, subject := range subjectsOf(set, topic) {
			d.subject(ctx, registry, subject)
		}
	}
}

// subjectsOf lists those that any team's rule names after the topic alone.
func subjectsOf(set *policy.Set, topic string) (subjects []string) {
	var value, key bool
	for _, rule := range set.RulesFor(topic) {
		if rule.Team != "" { // else the topic may be any other service's
			value = value || rule.Records.Schema.Value == policy.TopicName
			key = key || rule.Records.Schema.Key == policy.TopicName
		}
	}
	if value {
		subjects = append(subjects, topic+"-value")
	}
	if key {
		subjects = append(subjects, topic+"-key")
	}
	return subjects
}

func (d *doctor) subject(ctx context.Context, registry *schema.Registry, subject string) {
	switch versions, err := registry.Versions(ctx, subject); {
	case err != nil:
		d.add(Failure, registryCheck, fmt.Sprintf("the subject %s cannot be read: %v", subject, err), "let the sidecar's credential read it")
	case versions == 0:
		d.add(Warning, registryCheck, "no schema is registered under the subject "+subject,
			"unless the serializer registers one, every record is invalid; does it use another strategy?")
	default:
		d.add(Fine, registryCheck, "the subject "+subject+" has a schema", "")
	}
}
