//go:build linux

package control

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"
)

// ReadFullStatus returns a status whose policy only JSON shows. The policy stays as the daemon encoded
// it, since decoding a long list and encoding it again would take most of a command's time.
func ReadFullStatus(guard Guard) (*Status, error) {
	stream, reply, err := Open(guard, Request{Op: OpStatus, PolicyApart: true})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if reply.Status.Policy != nil { // from a daemon of an earlier release
		return reply.Status, nil
	}
	_ = stream.conn.SetDeadline(time.Now().Add(replyTimeout))
	rest, err := io.ReadAll(io.MultiReader(stream.decoder.Buffered(), stream.conn))
	if err != nil || !bytes.HasSuffix(rest, []byte("}\n")) {
		return nil, fmt.Errorf("%s: %w, or does not answer: its status was cut short", guard, ErrNoDaemon)
	}
	reply.Status.encodedPolicy = bytes.TrimSpace(rest)
	return reply.Status, nil
}

// JSON is the status as one object, for a program.
func (s *Status) JSON() ([]byte, error) {
	if s.IsUnknown() {
		return json.Marshal(map[string]any{
			"cgroup": s.Cgroup, "guard": s.Guard, "version": Version, "enforcing": false, "ready": false, "warnings": s.Warnings,
		})
	}
	object, err := json.Marshal(s)
	if err != nil || s.encodedPolicy == nil {
		return object, err
	}
	return slices.Concat(object[:len(object)-1], []byte(`,"policy":`), s.encodedPolicy, []byte("}")), nil
}
