package policy

import (
	"fmt"
	"slices"
	"strings"
)

// Preset is a named list of the hosts that one tool needs.
type Preset struct {
	Name  string
	Hosts []PresetHost
}

// PresetHost is one rule of a Preset.
type PresetHost struct {
	Rule string
	// Uploads marks a host that takes uploads from any account, or passes requests on.
	Uploads bool
}

const (
	downloads = false
	uploads   = true
)

var toolPresets = []Preset{
	{"pypi", []PresetHost{{"pypi.org", downloads}, {"files.pythonhosted.org", downloads}}},
	{"cargo", []PresetHost{
		{"index.crates.io", downloads}, {"static.crates.io", downloads}, {"static.rust-lang.org", downloads},
	}},
	{"rubygems", []PresetHost{{"rubygems.org", uploads}, {"index.rubygems.org", downloads}}},
	{"maven", []PresetHost{
		{"repo.maven.apache.org", downloads}, {"repo1.maven.org", downloads}, {"services.gradle.org", downloads},
		{"plugins.gradle.org", uploads}, {"plugins-artifacts.gradle.org", downloads},
	}},
	{"ubuntu", []PresetHost{
		{"archive.ubuntu.com", downloads}, {"security.ubuntu.com", downloads}, {"ports.ubuntu.com", downloads},
	}},
	{"docker", []PresetHost{
		{"registry-1.docker.io", uploads}, {"auth.docker.io", downloads},
		{"production.cloudflare.docker.com", downloads}, {"production.cloudfront.docker.com", downloads},
	}},
	{"github", []PresetHost{
		{"github.com", uploads}, {"github.com:22", uploads}, {"api.github.com", uploads},
		{"codeload.github.com", downloads}, {"raw.githubusercontent.com", downloads},
		{"objects.githubusercontent.com", downloads}, {"release-assets.githubusercontent.com", downloads},
		{"github-cloud.githubusercontent.com", downloads},
	}},
	{"claude", []PresetHost{
		{"api.anthropic.com", uploads}, {"platform.claude.com", downloads}, {"claude.ai", uploads},
		{"claude.com", downloads}, {"downloads.claude.ai", downloads}, {"code.claude.com", downloads},
	}},
	{"codex", []PresetHost{{"api.openai.com", uploads}, {"chatgpt.com", uploads}, {"auth.openai.com", downloads}}},
	{"copilot", []PresetHost{
		{"github.com", uploads}, {"api.github.com", uploads}, {"api.githubcopilot.com", uploads},
		{"api.individual.githubcopilot.com", uploads}, {"api.business.githubcopilot.com", uploads},
		{"api.enterprise.githubcopilot.com", uploads},
	}},
	{"gemini", []PresetHost{
		{"generativelanguage.googleapis.com", uploads}, {"cloudcode-pa.googleapis.com", uploads},
		{"oauth2.googleapis.com", downloads},
	}},
}

// WebSearch is the preset that lets a model's provider search the web for the agent, which the
// narrow presets refuse. It has no hosts.
const WebSearch = "web-search"

// Presets returns every preset. The last, "dev", joins the others' hosts.
func Presets() []Preset {
	dev := Preset{Name: "dev"}
	for _, preset := range toolPresets {
		for _, host := range preset.Hosts {
			if !slices.Contains(dev.Hosts, host) {
				dev.Hosts = append(dev.Hosts, host)
			}
		}
	}
	return append(slices.Clone(toolPresets), Preset{Name: WebSearch}, dev)
}

// FindPreset returns the preset of that name, in any letter case.
func FindPreset(name string) (Preset, error) {
	var names []string
	for _, preset := range Presets() {
		if strings.EqualFold(preset.Name, strings.TrimSpace(name)) {
			return preset, nil
		}
		names = append(names, preset.Name)
	}
	return Preset{}, fmt.Errorf("unknown preset %q: use one of %s (`egressd init` finds the hosts of npm, Go, apt and conda)",
		name, strings.Join(names, ", "))
}

// Rules returns the preset's allow rules, with the preset as their source.
func (p Preset) Rules() []Rule {
	rules := make([]Rule, len(p.Hosts))
	for i, host := range p.Hosts {
		rules[i] = p.rule(host.Rule)
	}
	return rules
}

func (p Preset) rule(text string) Rule {
	rule, err := ParseRule(text)
	if err != nil {
		panic(err) // the presets' tables are constant, and tested
	}
	rule.Source.File = "preset " + p.Name
	return rule
}

// HasPreset reports whether the policy names a preset.
func (p *Policy) HasPreset(name string) bool {
	return slices.ContainsFunc(p.Presets, func(s Setting[string]) bool { return strings.EqualFold(strings.TrimSpace(s.Value), name) })
}
