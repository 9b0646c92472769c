package provider

import (
	"errors"
	"fmt"
	"strings"
)

// maxValues keeps a document in memory about as large as its text.
const maxValues = 20_000

var errTooManyValues = fmt.Errorf("it has more than %d values", maxValues)

// jsonLiteral is a number, true or false, as it was written.
type jsonLiteral string

// value reads a value into a map, a slice, a string, a jsonLiteral or nil.
func (r *jsonReader) value() (any, error) {
	r.values++
	switch c, err := r.peek(); {
	case err != nil:
		return nil, err
	case r.values > maxValues:
		return nil, errTooManyValues
	case c == '{':
		members := map[string]any{}
		return members, r.object(func(key, _ string) (err error) {
			members[key], err = r.value()
			return err
		})
	case c == '[':
		items := []any{}
		err := r.array(func() error {
			item, err := r.value()
			items = append(items, item)
			return err
		})
		return items, err
	case c == '"':
		text, _, err := r.text(maxDocument)
		return text, err
	}
	literal, err := r.literal()
	if literal == "null" {
		return nil, err
	}
	return jsonLiteral(literal), err
}

// parseObject reads text of up to maxDocument bytes that is one JSON object.
func parseObject(text string) (object map[string]any, err error) {
	err = readJSON(strings.NewReader(text), func(r *jsonReader) error {
		value, err := r.value()
		if object, _ = value.(map[string]any); err == nil && object == nil {
			return errors.New("it is not a JSON object")
		}
		return err
	})
	return object, err
}

// textAt returns the string at a path of keys in a parsed value, or "".
func textAt(value any, path ...string) string {
	for _, key := range path {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	text, _ := value.(string)
	return text
}

// eachText calls visit for each string and literal in a parsed value, with the nearest key above it.
func eachText(value any, key string, visit func(key, text string)) {
	switch value := value.(type) {
	case string:
		visit(key, value)
	case jsonLiteral:
		visit(key, string(value))
	case []any:
		for _, item := range value {
			eachText(item, key, visit)
		}
	case map[string]any:
		for key, member := range value {
			eachText(member, key, visit)
		}
	}
}
