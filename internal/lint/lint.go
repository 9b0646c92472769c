// Package lint finds what makes an allowlist, or the sandbox that enforces it, wider than it looks.
package lint

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/egressd/egressd/internal/formats"
	"github.com/egressd/egressd/policy"
)

// Check returns the warnings and errors of files, in order of file and line. Wildcards over the
// owned domains, which are folded names, draw no warning.
func Check(files []*formats.File, owned []string) []formats.Remark {
	var findings []formats.Remark
	seen := map[formats.Remark]bool{}
	for _, group := range groups(files) {
		list := formats.Read(group...)
		for _, remark := range slices.Concat(list.Remarks, Hosts(list, owned), redundancies(list, owned), modes(list.Layer, group[0].Format)) {
			if remark.Level != formats.Note && !seen[remark] {
				seen[remark], findings = true, append(findings, remark)
			}
		}
	}
	slices.SortStableFunc(findings, formats.Remark.Compare)
	return findings
}

// groups returns the files that a tool would read together: those of one project, with the
// user's and the managed ones. One project's settings must not hide another's faults.
func groups(files []*formats.File) [][]*formats.File {
	type project struct {
		format formats.Format
		place  string
	}
	var order []project
	members, shared := map[project][]*formats.File{}, map[formats.Format][]*formats.File{}
	for _, f := range files {
		key := project{f.Format, f.Path}
		if folder := filepath.Dir(f.Path); filepath.Base(folder) == ".claude" {
			key.place = folder
		}
		switch {
		case f.Scope != formats.Project && f.Scope != formats.Local:
			shared[f.Format] = append(shared[f.Format], f)
		case members[key] == nil:
			order = append(order, key)
			fallthrough
		default:
			members[key] = append(members[key], f)
		}
	}
	var all [][]*formats.File
	joined := map[formats.Format]bool{}
	for _, key := range order {
		all, joined[key.format] = append(all, slices.Concat(members[key], shared[key.format])), true
	}
	for format, group := range shared {
		if !joined[format] {
			all = append(all, group)
		}
	}
	return all
}

func modes(layer policy.Layer, format formats.Format) []formats.Remark {
	if layer.Mode == nil || layer.Mode.Value == policy.ModeLock {
		return nil
	}
	fix := `set mode = "lock"`
	if format != formats.Native { // only node9 has modes too
		fix = `in policy.egress, set enabled to true and mode to "block"`
	}
	effect := map[policy.Mode]string{policy.ModeWatch: "prompts", policy.ModeAudit: "is only recorded", policy.ModeOff: "is allowed"}
	return []formats.Remark{finding(layer.Mode.Source, formats.Warning,
		"an unlisted host %s and is not refused; %s", effect[layer.Mode.Value], fix)}
}

func finding(source policy.Source, level formats.Level, format string, args ...any) formats.Remark {
	return formats.Remark{Source: source, Level: level, Message: fmt.Sprintf(format, args...)}
}
