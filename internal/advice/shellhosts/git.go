package shellhosts

import "strings"

var (
	gitGrammar = grammar{"Cc", " config-env git-dir namespace work-tree "}
	// transferGrammar serves every subcommand but clone, whose -u alone takes a value.
	transferGrammar = grammar{"bjostX", gitValued}
	cloneGrammar    = grammar{"bcjou", gitValued}
)

const gitValued = " branch bundle-uri config deepen depth exec filter jobs name negotiation-tip origin push-option " +
	"receive-pack reference reference-if-able refmap remote repo separate-git-dir server-option shallow-exclude " +
	"shallow-since strategy strategy-option template upload-pack "

func (f *finder) git(args []word) {
	options, rest := gitGrammar.leading(args)
	if len(rest) == 0 {
		return
	}
	subcommand, g := rest[0].text, transferGrammar
	switch subcommand {
	case "clone":
		g = cloneGrammar
	case "fetch", "ls-remote": // -t is --tags
		g.short = "jo"
	}
	more, operands := g.all(rest[1:])
	for _, o := range append(options, more...) {
		switch o.name {
		case "c", "config":
			f.assignment(o.value)
		case "remote", "repo":
			f.repository(o.value)
		}
	}
	if i := repositoryIndex(subcommand, operands); i >= 0 && i < len(operands) {
		f.repository(operands[i])
	}
}

// repositoryIndex tells the repository from refspecs and paths, which may hold a colon too.
func repositoryIndex(subcommand string, operands []word) int {
	if len(operands) > 0 && (subcommand == "remote" || subcommand == "submodule") {
		subcommand += " " + operands[0].text
	}
	switch subcommand {
	case "clone", "fetch", "pull", "push", "ls-remote":
		return 0
	case "submodule add":
		return 1
	case "remote add", "remote set-url", "submodule set-url":
		return 2
	}
	return -1
}

// repository reads a URL or host:path. Anything else is a folder, or the name of a remote.
func (f *finder) repository(w word) {
	if strings.Contains(w.text, "://") {
		f.url(w, "")
	} else if host, isRemote := remoteHost(w.text); isRemote {
		f.hostPort(w, "tcp", host, sshPort)
	} else if strings.HasPrefix(w.text, expansion) {
		f.giveUp(w)
	}
}
