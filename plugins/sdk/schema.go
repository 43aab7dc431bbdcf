package sdk

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ohfw/ohfw/core"
)

// Schema returns the JSON Schema that [Handle] derives from A, for a handler that
// adjusts it or offers further tools.
func Schema[A any]() (core.Object, error) { return schemaOf(reflect.TypeFor[A]()) }

func schemaOf(t reflect.Type) (core.Object, error) {
	schema, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[core.Object]():     {Type: "object"},
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
	}})
	if err != nil {
		return "", err
	}
	if schema.Type != "object" {
		return "", fmt.Errorf("the arguments must be a struct or a map, not %v", t)
	}
	return core.ObjectOf(schema), nil
}
