package shellhosts

import (
	"slices"
	"strings"
)

// grammar says which of a program's options take a value.
type grammar struct {
	short string // letters
	long  string // names, each with a space on both sides
}

// option is a flag, named without its dashes, with its value if it has one.
type option struct {
	name  string
	value word
}

// leading reads options as getopt does, up to the first operand or past "--".
func (g grammar) leading(args []word) (options []option, rest []word) {
	for len(args) > 0 && len(args[0].text) > 1 && args[0].text[0] == '-' {
		arg := args[0]
		if args = args[1:]; arg.text == "--" {
			break
		}
		found, wantsValue := g.split(arg)
		if wantsValue && len(args) > 0 {
			found[len(found)-1].value, args = args[0], args[1:]
		}
		options = append(options, found...)
	}
	return options, args
}

// all reads options that may stand anywhere among the operands.
func (g grammar) all(args []word) (options []option, operands []word) {
	for len(args) > 0 {
		found, rest := g.leading(args)
		options = append(options, found...)
		if read := len(args) - len(rest); len(rest) == 0 || read > 0 && args[read-1].text == "--" {
			return options, append(operands, rest...)
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
	return options, operands
}

// split returns the options in one argument, and whether the last takes the next as its value.
func (g grammar) split(arg word) (options []option, wantsValue bool) {
	if long, isLong := strings.CutPrefix(arg.text, "--"); isLong {
		name, value, hasValue := strings.Cut(long, "=")
		return []option{{name, arg.with(value)}}, !hasValue && strings.Contains(g.long, " "+name+" ")
	}
	for i := 1; i < len(arg.text); i++ {
		letter := arg.text[i : i+1]
		if strings.Contains(g.short, letter) {
			return append(options, option{letter, arg.with(arg.text[i+1:])}), i == len(arg.text)-1
		}
		options = append(options, option{letter, arg.with("")})
	}
	return options, false
}

// first returns the value of the first option that has one of the names.
func first(options []option, names ...string) (word, bool) {
	for _, o := range options {
		if slices.Contains(names, o.name) {
			return o.value, true
		}
	}
	return word{}, false
}

func has(options []option, names ...string) bool {
	_, found := first(options, names...)
	return found
}
