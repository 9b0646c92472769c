package sandbox

import (
	"encoding/gob"
	"os"
	"syscall"
)

// plan is the supervisor's first message to the init. The command's arguments
// and environment travel in it as data, so the privileged init obeys neither.
type plan struct {
	Args, Env  []string
	Dir        string
	Account    account
	Hiding     *hiding // nil where the kernel's hooks see who holds a socket
	Files      map[string][]byte
	Rights     syscall.Credential
	Emptied    []string
	Ignored    []syscall.Signal
	Foreground bool // the command starts with the terminal
}

// hiding says how the sandbox starts to hide the Unix sockets that its guard refuses.
type hiding struct {
	Sockets socketPaths
	// Services and Found are the paths whose folders are worth a mirror: where
	// services usually listen, and where unguarded processes do now.
	Services, Found []string
	// Abstract shuts every abstract socket that was not made in the sandbox.
	Abstract bool
}

// socketPaths is the result of one search.
type socketPaths struct{ Refused, Open []string }

// order is each later message to the init.
type order struct {
	Foreground bool           // first, hand the command the terminal
	Signal     syscall.Signal // for the command
	WholeGroup bool           // and for the rest of its process group
	Sockets    *socketPaths
	Failure    string // of a search, which ends the command
}

// report is a message from the init: the command stopped, ended or never started.
type report struct {
	Wait    syscall.WaitStatus
	Failure string
	Status  int       // with Failure
	Left    leftovers // once the command has ended
}

// linkFD is where the init finds its end of the link.
const linkFD = 3

// link carries those messages. They are gobs because arguments and paths need
// not be UTF-8.
type link struct {
	*gob.Encoder
	*gob.Decoder
}

func newLink(socket *os.File) link {
	return link{gob.NewEncoder(socket), gob.NewDecoder(socket)}
}

// receive delivers the messages from l, and closes the channel after the last.
func receive[T any](l link) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		for {
			var message T
			if l.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}
