package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// Hash identifies what the policy says. Order, repeats, spelling and the files that the rules
// stand in make no difference to it, and nor do a pause and temporary rules.
func (p *Policy) Hash() string { return p.hash() }

func (p *Policy) computeHash() string {
	var lines []string
	for _, setting := range p.WithPause(0).settings() {
		lines = append(lines, setting[0]+" "+setting[1])
	}
	lists := map[string][]Rule{"opaque": p.Opaque, "quiet": p.Quiet}
	for _, list := range Lists {
		lists[list.String()] = p.Rules[list]
	}
	for label, rules := range lists {
		for _, rule := range rules {
			if rule.Until == 0 {
				lines = append(lines, label+" "+rule.String())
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
	for _, line := range slices.Compact(lines) {
		fmt.Fprintf(sum, "%d %s", len(line), line)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
