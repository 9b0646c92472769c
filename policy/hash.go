package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// Hash identifies what the policy says. Order, repeats, spelling and the files that the rules
// stand in make no difference to it, and nor do a pause and temporary rules.
func (p *Policy) Hash() string { return p.hash() }

func (p *Policy) computeHash() string {
	lines := make([]string, 0, p.RuleCount())
	for _, setting := range p.WithPause(0).settings() {
		lines = append(lines, setting[0]+" "+setting[1])
	}
	lists := map[string][]Rule{"opaque": p.Opaque, "quiet": p.Quiet}
	for _, list := range Lists {
		lists[list.String()] = p.Rules[list]
	}
	var line []byte
	for label, rules := range lists {
		for i := range rules {
			if rules[i].Until == 0 {
				line = rules[i].AppendTo(append(append(line[:0], label...), ' '))
				lines = append(lines, string(line))
			}
		}
	}
	for _, preset := range p.Presets {
		lines = append(lines, "preset "+strings.ToLower(strings.TrimSpace(preset.Value)))
	}
	for _, ports := range p.Listen {
		lines = append(lines, "listen "+ports.Value.String())
	}
	for _, repo := range p.Repos {
		lines = append(lines, "repo "+string(repo.Value))
	}
	for _, secret := range p.Secrets {
		lines = append(lines, "secret "+secret.String())
	}
	slices.Sort(lines)
	sum := sha256.New()
	for _, text := range slices.Compact(lines) {
		line = append(append(strconv.AppendInt(line[:0], int64(len(text)), 10), ' '), text...)
		sum.Write(line)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
