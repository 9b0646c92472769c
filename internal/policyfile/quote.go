package policyfile

import (
	"encoding/json"
	"strings"
)

// quote spells a TOML basic string, which is JSON's but for DEL.
func quote(text string) string {
	quoted, _ := json.Marshal(text) //nolint:errchkjson // a string always encodes
	return strings.ReplaceAll(string(quoted), "\x7f", `\u007f`)
}
