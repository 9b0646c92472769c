package suggest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/lint"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// maxLeftOut is how many destinations without a rule are named.
const maxLeftOut = 200

// Base is the policy that a suggestion builds on.
type Base struct {
	// Name and Text are those of the file that the suggestion is to replace.
	Name string
	Text []byte
	// Layers are all of the policy, that file included.
	Layers []policy.Layer
}

// Rewritten returns the base for a policy with no file in egressd's format: a new file that says the same.
func Rewritten(layers []policy.Layer) (Base, error) {
	own, err := ownLayer(layers)
	if err != nil {
		return Base{}, err
	}
	// In a file, a flag's secret would make every run need that variable.
	own.Secrets = slices.DeleteFunc(slices.Clone(own.Secrets), func(secret policy.Secret) bool { return isFlag(secret.Source) })
	var text bytes.Buffer
	doc := config.FromLayer(own)
	err = doc.Write(&text)
	return Base{Name: "policy.toml", Text: text.Bytes(), Layers: layers}, err
}

// ownLayer merges all but the administrator's layer and the temporary rules, in lock mode.
func ownLayer(layers []policy.Layer) (policy.Layer, error) {
	own, err := policy.New(slices.DeleteFunc(slices.Clone(layers), func(l policy.Layer) bool { return l.Managed })...)
	if err != nil {
		return policy.Layer{}, err
	}
	layer := own.Layer
	layer.Mode = &policy.Setting[policy.Mode]{Value: policy.ModeLock}
	for list, rules := range layer.Rules {
		layer.Rules[list] = slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return r.Until != 0 })
	}
	return layer, nil
}

// earlierRemarks matches the comments that an earlier suggestion ended with.
var earlierRemarks = regexp.MustCompile(`(?m)^# (Suggested by egressd\.|Left out: ).*\n?`)

// Print writes the base's file, comments and all, in lock mode. It gains what the policy has from
// flags, and a rule for each destination that the policy does not cover.
func (b *Builder) Print(w io.Writer, base Base) error {
	layer, err := ownLayer(base.Layers)
	if err != nil {
		return err
	}
	b.addCarried()
	p, err := newPlan(layer, b.needs)
	if err != nil {
		return err
	}
	changes := slices.Concat([]config.Change{{Mode: &layer.Mode.Value}}, fromFlags(layer), p.additions())
	for _, remark := range slices.Concat(b.remarks(p, base.Layers), p.omissions()) {
		changes = append(changes, config.Change{Comment: remark})
	}
	text, _, err := config.Revise(base.Name, earlierRemarks.ReplaceAll(base.Text, nil), changes...)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

func isFlag(source policy.Source) bool { return strings.HasPrefix(source.File, "--") }

func fromFlags(layer policy.Layer) (changes []config.Change) {
	for _, preset := range layer.Presets {
		if isFlag(preset.Source) {
			changes = append(changes, config.Change{Preset: preset.Value, Comment: "from --preset"})
		}
	}
	for _, repo := range layer.Repos {
		if isFlag(repo.Source) {
			changes = append(changes, config.Change{Repo: repo.Value, Comment: "from --repo"})
		}
	}
	for _, list := range policy.Lists {
		for _, rule := range layer.Rules[list] {
			if isFlag(rule.Source) {
				changes = append(changes, config.Change{Add: &rule, To: list, Comment: "from " + rule.Source.File + caution(list, rule)})
			}
		}
	}
	if isFlag(layer.Inspect.Source) {
		changes = append(changes, config.Change{Inspect: &layer.Inspect.Value})
	}
	return changes
}

func (p *plan) additions() (changes []config.Change) {
	for _, list := range policy.Lists {
		rules := slices.Clone(p.added.Rules[list])
		slices.SortFunc(rules, func(a, b policy.Rule) int { return cmp.Compare(a.String(), b.String()) })
		for _, rule := range rules {
			changes = append(changes, config.Change{Add: &rule, To: list, Comment: p.uses[listedRule{list, rule.String()}].String() + caution(list, rule)})
		}
	}
	for _, port := range slices.Sorted(maps.Keys(p.listen)) {
		changes = append(changes, config.Change{
			Listen: &policy.PortRange{First: port, Last: port}, Comment: p.listen[port].String() + "; opens the port to other machines",
		})
	}
	return changes
}

func caution(list policy.List, rule policy.Rule) (text string) {
	if list == policy.AllowList && rule.Scheme == policy.TCP {
		text += "; skips the name check"
	}
	if list == policy.AllowList && rule.Methods != "" && rule.URLPath == "" {
		text += "; covers every path"
	}
	if list != policy.DenyList && lint.TakesUploads(rule.Pattern.Base) {
		text += "; takes uploads"
	}
	return text
}

func (b *Builder) remarks(p *plan, layers []policy.Layer) []string {
	remarks := []string{"Suggested by egressd. Rules with a count are new: the agent chose those hosts, so keep only the ones that you know."}
	if len(p.uses)+len(p.listen) == 0 {
		remarks = []string{"Suggested by egressd. Nothing that was refused or audited needs a new rule."}
	}
	if p.base.Inspect.Value && len(p.added.Rules[policy.AllowList]) > 0 {
		remarks = append(remarks, "Suggested by egressd. The new hosts will be inspected, which refuses QUIC. If a client pins its certificate, add its host to opaque.")
	}
	if b.missed > 0 {
		remarks = append(remarks, "Left out: "+printable.Plural(b.missed, "event")+" lost in a flood, so the list may be short.")
	}
	for _, secret := range p.base.Secrets {
		if isFlag(secret.Source) {
			remarks = append(remarks, "Left out: the secret "+secret.Name+", which still needs its --secret flag.")
		}
	}
	if whole, err := policy.New(layers...); err == nil && whole.MayWiden() != nil {
		remarks = append(remarks, "Suggested by egressd. "+whole.MayWiden().Error())
	}
	return remarks
}

func (p *plan) omissions() (remarks []string) {
	for _, n := range p.leftOut[:min(len(p.leftOut), maxLeftOut)] {
		remarks = append(remarks, fmt.Sprintf("Left out: %s %s, %s: %s", n.Proto, n.Destination(), &n.use, n.why))
	}
	if more := len(p.leftOut) - maxLeftOut; more > 0 {
		remarks = append(remarks, fmt.Sprintf("Left out: %d more, which `egressd report` lists.", more))
	}
	return remarks
}
