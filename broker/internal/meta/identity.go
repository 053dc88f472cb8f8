package meta

import (
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Identity is what a broker's flags say about it. DescribeConfigs lists it under Kafka's names.
type Identity struct {
	NodeID     int32    `key:"node.id" flag:"--id" doc:"This broker's ID."`
	BrokerID   int32    `key:"broker.id" flag:"--id" doc:"This broker's ID."`
	Rack       string   `key:"broker.rack" flag:"--rack" doc:"This broker's rack."`
	Listeners  []string `key:"listeners" flag:"--listen" doc:"Where this broker listens for clients."`
	Advertised []string `key:"advertised.listeners" flag:"--advertise" doc:"The address that clients are told to use."`
	LogDirs    []string `key:"log.dirs" flag:"--data-dir" doc:"This broker's data folder."`
}

// IdentitySettings lists the fields of Identity, in their order. None can be set by name.
var IdentitySettings = func() (settings []*Setting) {
	for field := range reflect.TypeFor[Identity]().Fields() {
		settings = append(settings, &Setting{Key: field.Tag.Get("key"), Doc: field.Tag.Get("doc"), field: field})
	}
	return settings
}()

// Layers is BrokerLayers for one of IdentitySettings. It is empty if the flag was not given.
func (id Identity) Layers(s *Setting) []Layer {
	value := reflect.ValueOf(id).FieldByIndex(s.field.Index)
	if value.Kind() == reflect.Slice {
		value = value.Index(0)
	}
	if text := fmt.Sprint(value); text != "" {
		return []Layer{{s.Key, text, kmsg.ConfigSourceStaticBrokerConfig}}
	}
	return nil
}
