// Package shellhosts finds the hosts that a shell command line names. It only parses: it runs
// nothing, and reads no file or variable.
package shellhosts

import (
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	// MaxLength is the longest argument that Linux passes to a program.
	MaxLength = 128 << 10
	// maxDepth bounds scripts within scripts, each of which is parsed anew.
	maxDepth = 8
	// maxFrames bounds the parser's stack, to some hundreds of levels of brackets or blocks.
	maxFrames = 10_000
)

// Find returns each URL in commandLine, and the hosts given to curl, wget, git, ssh, scp, sftp
// and nc, once each and as policy.ParseTarget reads them, with no credentials or path. unknown
// holds the words whose host or port cannot be told, most often because of an expansion.
func Find(commandLine string) (targets, unknown []string, err error) {
	if len(commandLine) > MaxLength {
		return nil, nil, fmt.Errorf("a command line is at most %d KiB long", MaxLength>>10)
	}
	f := finder{claimed: map[*syntax.Word]bool{}}
	f.script(strings.ReplaceAll(commandLine, "\r\n", "\n"))
	if f.err != nil {
		return nil, nil, f.err
	}
	return f.targets.items, f.unknown.items, nil
}

type finder struct {
	targets, unknown orderedSet
	// claimed holds the words that a command has given a meaning, so they are not searched for URLs.
	claimed map[*syntax.Word]bool
	depth   int
	err     error
}

type orderedSet struct {
	items []string
	seen  map[string]bool
}

func (s *orderedSet) add(item string) {
	if s.seen == nil {
		s.seen = map[string]bool{}
	}
	if !s.seen[item] {
		s.seen[item], s.items = true, append(s.items, item)
	}
}

func (f *finder) script(source string) {
	if f.depth++; f.depth > maxDepth {
		f.err = errors.New("the command line nests too many shells: give the inner command alone")
	}
	defer func() { f.depth-- }()
	if f.err != nil {
		return
	}
	file, err := syntax.NewParser().Parse(shallowReader{strings.NewReader(source)}, "")
	if errors.Is(err, errTooDeep) {
		f.err = err
		return
	} else if err != nil {
		f.err = fmt.Errorf("the command line is not valid shell: %w", err)
		return
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		f.visit(node, source)
		return true
	})
}

var errTooDeep = errors.New("the command line is nested too deeply: give the inner command alone")

// shallowReader stops a parser whose recursion has gone too deep, whichever construct it came by.
// The parser has no such limit, but asks for more input every kilobyte.
type shallowReader struct{ io.Reader }

func (r shallowReader) Read(p []byte) (int, error) {
	if runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return 0, errTooDeep
	}
	return r.Reader.Read(p)
}

func (f *finder) visit(node syntax.Node, source string) {
	switch node := node.(type) {
	case *syntax.Stmt:
		if call, isCall := node.Cmd.(*syntax.CallExpr); isCall {
			words := make([]word, len(call.Args))
			for i, arg := range call.Args {
				words[i] = newWord(arg, source)
			}
			f.command(words, hereDocument(node, source))
		}
	case *syntax.Assign:
		if node.Name != nil && node.Value != nil {
			f.setting(node.Name.Value, newWord(node.Value, source))
		}
	case *syntax.Word:
		if !f.claimed[node] {
			f.search(newWord(node, source))
		}
	}
}

// hereDocument returns the text that a statement is given as its input, if any.
func hereDocument(statement *syntax.Stmt, source string) (input word) {
	for _, redirect := range statement.Redirs {
		if redirect.Hdoc != nil {
			input = newWord(redirect.Hdoc, source)
		} else if redirect.Op == syntax.WordHdoc {
			input = newWord(redirect.Word, source)
		}
	}
	return input
}

// command looks through wrappers such as sudo to the program that will run.
func (f *finder) command(words []word, input word) {
	for len(words) > 0 {
		name, args := path.Base(words[0].text), words[1:]
		if wrapper, wraps := wrappers[name]; wraps {
			words = f.unwrap(name, wrapper, args)
			continue
		}
		if strings.Contains(name, expansion) {
			f.giveUp(words[0])
		}
		f.program(name, args, input)
		return
	}
}

func (f *finder) program(name string, args []word, input word) {
	switch name {
	case "curl":
		f.curl(args)
	case "wget":
		f.wget(args)
	case "git":
		f.git(args)
	case "ssh":
		f.ssh(args)
	case "scp", "sftp":
		f.copyOverSSH(name, args)
	case "nc", "ncat", "netcat":
		f.netcat(args)
	case "sh", "bash", "dash", "ash", "ksh", "zsh":
		f.shell(args, input)
	case "eval":
		f.evaluate(args...)
	}
}
