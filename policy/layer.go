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

	// Managed marks the administrator's layer, which wins on Mode, Strict and Proxy.
	Managed bool
	// ManagedOnly, in a managed layer, lets other layers add nothing but deny rules.
	ManagedOnly *Setting[bool]
}

// Add parses text and appends it to a list. Its error does not repeat the source.
func (l *Layer) Add(list List, text string, source Source) error {
	rule, err := ParseRule(text)
	if err != nil {
		return err
	}
	if err := rule.Validate(list); err != nil {
		return err
	}
	rule.Source = source
	l.Rules[list] = append(l.Rules[list], rule)
	return nil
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
	for _, list := range []List{AllowList, ExemptList} {
		for _, rule := range l.Rules[list] {
			sources = append(sources, rule.Source)
		}
	}
	return sources
}
