package policy

// MaxRules is how many rules one file may hold.
const MaxRules = 200_000

// Setting is a value together with where it was set.
type Setting[T any] struct {
	Value  T
	Source Source
}

// Layer is what one file, or the command line, says. A nil setting is left to other layers.
type Layer struct {
	Mode    *Setting[Mode]
	Strict  *Setting[bool]
	Proxy   *Rule // from ParseProxy
	Presets []Setting[string]
	Listen  []Setting[PortRange]
	Rules   [len(Lists)][]Rule // indexed by List

	Inspect *Setting[bool]
	Repos   []Setting[Repo] // from ParseRepo
	Opaque  []Rule          // from ParseOpaque
	Quiet   []Rule          // from ParseRule
	Secrets []Secret        // from NewSecret or ParseSecret

	// Managed marks the administrator's layer, which wins on Mode, Strict, Proxy and Inspect.
	Managed bool
	// ManagedOnly, in a managed layer, lets other layers add nothing but deny rules, secrets
	// and inspect = true, none of which opens anything.
	ManagedOnly *Setting[bool]
}

// ParseFor reads a rule that is to stand in a list. Its error does not repeat the source.
func ParseFor(list List, text string, source Source) (Rule, error) {
	rule, err := ParseRule(text)
	if err != nil {
		return rule, err
	}
	rule.Source = source
	return rule, rule.Validate(list)
}

// Add appends to a list the rule that ParseFor reads.
func (l *Layer) Add(list List, text string, source Source) error {
	rule, err := ParseFor(list, text, source)
	if err == nil {
		l.Rules[list] = append(l.Rules[list], rule)
	}
	return err
}

// widenings returns the sources of all that the layer says besides deny rules and the
// tightest settings.
func (l *Layer) widenings() []Source {
	var sources []Source
	if l.Mode != nil && l.Mode.Value != ModeLock {
		sources = append(sources, l.Mode.Source)
	}
	if l.Strict != nil && !l.Strict.Value {
		sources = append(sources, l.Strict.Source)
	}
	if l.Proxy != nil {
		sources = append(sources, l.Proxy.Source)
	}
	for _, preset := range l.Presets {
		sources = append(sources, preset.Source)
	}
	for _, ports := range l.Listen {
		sources = append(sources, ports.Source)
	}
	if l.Inspect != nil && !l.Inspect.Value {
		sources = append(sources, l.Inspect.Source)
	}
	for _, repo := range l.Repos {
		sources = append(sources, repo.Source)
	}
	for _, rules := range [][]Rule{l.Rules[AllowList], l.Rules[ExemptList], l.Opaque, l.Quiet} {
		for _, rule := range rules {
			sources = append(sources, rule.Source)
		}
	}
	return sources
}

// narrowings returns the part of the layer that a managed-only policy keeps.
func (l *Layer) narrowings() Layer {
	kept := Layer{Rules: [len(Lists)][]Rule{DenyList: l.Rules[DenyList]}, Secrets: l.Secrets}
	if l.Inspect != nil && l.Inspect.Value {
		kept.Inspect = l.Inspect
	}
	return kept
}
