package schema

import (
	"errors"
	"testing"

	"google.golang.org/protobuf/types/descriptorpb"
)

// A list of enums repeats a name of any length for each of its bytes.
func TestAListEndsAtTheLimitOfJSON(t *testing.T) {
	options := (&descriptorpb.FieldOptions{Targets: make([]descriptorpb.FieldOptions_OptionTargetType, 1000)}).ProtoReflect()
	field := options.Descriptor().Fields().ByName("targets")
	_, err := View{}.appendField(make([]byte, maxJSONBytes-100, maxJSONBytes+100), field, options.Get(field))
	if !errors.Is(err, errJSONTooLarge) {
		t.Errorf("got %v", err)
	}
}
