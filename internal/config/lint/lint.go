// Package lint finds what makes an allowlist, or the sandbox that enforces it, wider than it looks.
package lint

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// Check returns the warnings and errors of files, in order of file and line. Wildcards over the
// owned domains, which are folded names, draw no warning.
func Check(files []*foreign.File, owned []string) []foreign.Remark {
	var findings []foreign.Remark
	seen := map[foreign.Remark]bool{}
	for _, group := range groups(files) {
		list := foreign.Read(group...)
		remarks := slices.Concat(list.Remarks, Hosts(list, owned), redundancies(list, owned), modes(list.Layer, group[0].Format))
		if foreign.HasOurRules(group[0].Format) {
			remarks = withRequests(remarks, list, group[0].Path)
		}
		for _, remark := range remarks {
			if remark.Level != foreign.Note && !seen[remark] {
				seen[remark], findings = true, append(findings, remark)
			}
		}
	}
	slices.SortStableFunc(findings, foreign.Remark.Compare)
	return findings
}

// groups returns the files that a tool would read together: those of one project, with the
// user's and the managed ones. One project's settings must not hide another's faults.
func groups(files []*foreign.File) [][]*foreign.File {
	type project struct {
		format foreign.Format
		place  string
	}
	var order []project
	members, shared := map[project][]*foreign.File{}, map[foreign.Format][]*foreign.File{}
	for _, f := range files {
		key := project{f.Format, f.Path}
		if folder := filepath.Dir(f.Path); filepath.Base(folder) == ".claude" {
			key.place = folder
		}
		switch {
		case f.Scope != foreign.Project && f.Scope != foreign.Local:
			shared[f.Format] = append(shared[f.Format], f)
		case members[key] == nil:
			order = append(order, key)
			fallthrough
		default:
			members[key] = append(members[key], f)
		}
	}
	var all [][]*foreign.File
	joined := map[foreign.Format]bool{}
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

func modes(layer policy.Layer, format foreign.Format) []foreign.Remark {
	if layer.Mode == nil || layer.Mode.Value == policy.ModeLock {
		return nil
	}
	fix := `set mode = "lock"`
	if format != foreign.Native { // only node9 has modes too
		fix = `in policy.egress, set enabled to true and mode to "block"`
	}
	effect := map[policy.Mode]string{policy.ModeWatch: "prompts", policy.ModeAudit: "is only recorded", policy.ModeOff: "is allowed"}
	return []foreign.Remark{finding(layer.Mode.Source, foreign.Warning,
		"an unlisted host %s and is not refused; %s", effect[layer.Mode.Value], fix)}
}

func finding(source policy.Source, level foreign.Level, format string, args ...any) foreign.Remark {
	return foreign.Remark{Source: source, Level: level, Message: fmt.Sprintf(format, args...)}
}

// surprise is a warning that is shown whenever the policy is used, and not only in a check.
func surprise(source policy.Source, format string, args ...any) foreign.Remark {
	remark := finding(source, foreign.Warning, format, args...)
	remark.Effect = foreign.Surprise
	return remark
}
