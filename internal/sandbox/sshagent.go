package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/asuser"
	"github.com/egressd/egressd/internal/registry"
)

// agentPatience covers the round trip to a forwarded ssh-agent.
const agentPatience = 2 * time.Second

// From the ssh-agent protocol, in which a message is a length, a type and the rest.
const (
	agentRequestIdentities = 11
	agentIdentitiesAnswer  = 12
	agentMaxMessage        = 256 << 10
)

// sshAgentNames returns the bound names under which the user's ssh-agent is opened to the command.
//
// The value of SSH_AUTH_SOCK is the caller's word, so a socket that was bound to that very name is
// taken on trust. A symbolic link on the way may be an earlier command's doing, so what it leads to
// must prove to be an ssh-agent. The error says why it did not.
func sshAgentNames(env []string, who account) (names []string, err error) {
	typed, _ := LookUpVariable(env, "SSH_AUTH_SOCK")
	if !filepath.IsAbs(typed) {
		return nil, nil
	}
	var path string
	var file unix.Stat_t
	err = asuser.Do(who.rights(), func() (err error) {
		if path, err = filepath.EvalSymlinks(typed); err == nil {
			err = unix.Stat(path, &file)
		}
		return err
	})
	if err != nil || file.Mode&unix.S_IFMT != unix.S_IFSOCK || file.Uid != who.UID {
		return nil, nil //nolint:nilerr // the user has no ssh-agent there
	}
	if path == typed {
		return []string{typed}, nil
	}
	bound, err := verifySSHAgent(path, who.rights())
	if err != nil {
		return []string{typed}, fmt.Errorf("SSH_AUTH_SOCK leads to %s, which stays closed: %w", path, err)
	}
	return []string{typed, bound}, nil
}

// verifySSHAgent asks a socket for its public keys, as the user, and returns the name that it was
// bound to. The path would not do, since a command can move the socket to where another service
// will listen later.
func verifySSHAgent(path string, user syscall.Credential) (bound string, err error) {
	var conn *net.UnixConn
	err = asuser.Do(user, func() error {
		dialer := net.Dialer{Control: askForSenders}
		dialed, err := dialer.Dial("unix", path)
		conn, _ = dialed.(*net.UnixConn)
		return err
	})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	responder, err := requestIdentities(conn)
	if err != nil {
		return "", err
	}
	// A command could play an ssh-agent, under the name that another service will bind later.
	if _, isGuarded, err := registry.Over(responder); isGuarded || err != nil {
		return "", errors.New("its program is not known to be outside every guard")
	}
	if bound = conn.RemoteAddr().String(); !filepath.IsAbs(bound) {
		return "", errors.New("it was bound by a relative path")
	}
	return bound, nil
}

// askForSenders has the kernel name the process behind each message. SO_PEERCRED would name the one
// that called listen, which in OpenSSH's agent has ended.
func askForSenders(_, _ string, socket syscall.RawConn) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
	return errors.Join(controlErr, err)
}

// requestIdentities returns the process that gave an ssh-agent's answer.
func requestIdentities(conn *net.UnixConn) (responder int, err error) {
	errNoAgent := errors.New("it does not answer as an ssh-agent")
	_ = conn.SetDeadline(time.Now().Add(agentPatience))
	if _, err := conn.Write([]byte{0, 0, 0, 1, agentRequestIdentities}); err != nil {
		return 0, errNoAgent
	}
	header, control := make([]byte, 5), make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	size, controlSize, _, _, err := conn.ReadMsgUnix(header, control)
	if err == nil {
		_, err = io.ReadFull(conn, header[size:])
	}
	messages, _ := unix.ParseSocketControlMessage(control[:max(controlSize, 0)])
	if err != nil || len(messages) == 0 || header[4] != agentIdentitiesAnswer || binary.BigEndian.Uint32(header) > agentMaxMessage {
		return 0, errNoAgent
	}
	sender, err := unix.ParseUnixCredentials(&messages[0])
	if err != nil {
		return 0, err
	}
	return int(sender.Pid), nil
}
