// Package schema reads and writes records by the schemas of a Schema Registry: Avro, Protobuf and JSON Schema.
//
// A [Registry] remembers schemas and paces its requests. A [Session] is one piece of work on records, such as a batch's
// check or an export. Each of its errors is either a verdict on the record or, as a [*PendingError], says that there is none yet.
//
// Nothing that a schema names is fetched from anywhere but the registry, by subject and version.
// No error of a check repeats what a record holds, since those errors are logged.
package schema

import "fmt"

// Limits on schemas.
const (
	maxSchemaBytes = 1 << 20
	maxSchemaDepth = 256 // of brackets and braces
	maxReferences  = 256 // all that one schema reaches
	// maxBundleBytes has to suit a sidecar's memory: compiling takes up to 200 times the text.
	maxBundleBytes = 2 << 20
	// maxJSONParts bounds the time to compile a JSON Schema, which grows with the square of its subschemas.
	maxJSONParts = 30_000
)

// Limits on records.
const (
	maxDepth  = 100 // as in Protobuf's own parsers
	maxValues = 1 << 20
	// maxJSONBytes bounds a decoded record, which repeats its schema's names.
	maxJSONBytes = 32 << 20
)

var (
	errTooDeep       = fmt.Errorf("it nests more than %d levels deep", maxDepth)
	errTooManyValues = fmt.Errorf("it has more than %d values, or far more values than bytes", maxValues)
	errJSONTooLarge  = fmt.Errorf("as JSON it has more than %d MiB", maxJSONBytes>>20)
)
