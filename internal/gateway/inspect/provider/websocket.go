package provider

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"github.com/egressd/egressd/policy"
)

// watchMessages has each message of a WebSocket to a model checked as a request's body would be.
func (x *exchange) watchMessages() {
	api := x.modelAPI()
	if api == nil || !x.Upgrade || !strings.EqualFold(x.header("Upgrade"), "websocket") {
		return
	}
	x.removeHeader("Sec-WebSocket-Extensions") // so that no message is compressed
	spools, allowed := x.judge.spools, x.ruling
	x.ruling.Frames = func(server io.Writer, client io.Reader, current func() *policy.Policy, report func(Ruling)) (err error) {
		relay := messageRelay{api, spools, server, bufio.NewReader(client), allowed, current, report}
		for err == nil {
			err = relay.carry()
		}
		// Past such a frame nobody knows where the next message starts, so it is refused in every mode.
		if errors.Is(err, errFrame) || errors.Is(err, errTooLarge) {
			report(Ruling{Decision: policy.Decision{Reason: policy.ReasonFetch}, Why: unreadable(policy.ReasonFetch, err).Error()})
		} else if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
}

type messageRelay struct {
	api     *modelAPI
	spools  *spools
	server  io.Writer
	client  *bufio.Reader
	allowed Ruling // on the upgrade
	current func() *policy.Policy
	report  func(Ruling)
}

// carry holds back the frames of one message until all of it is judged, and then sends them as they came.
func (r *messageRelay) carry() error {
	first, err := r.client.Peek(1)
	if err != nil {
		return err
	}
	frames := r.spools.open(r.client)
	defer frames.Close()
	if m := (&message{frames: frames.fromStart()}); first[0]&controlBit != 0 {
		err = m.nextFrame()
	} else if _, err = io.Copy(io.Discard, m); err == nil {
		err = r.judge(frames)
	}
	if err != nil {
		return err
	}
	_, err = io.Copy(r.server, frames.kept())
	return err
}

func (r *messageRelay) judge(frames *spool) error {
	scan := promptScan{api: r.api, policy: r.current()}
	err := r.spools.withReader(context.Background(), func() error { return scan.read(&message{frames: frames.kept()}) })
	if err == nil {
		return nil
	}
	ruling := r.allowed.refused(scan.policy, unreadable(policy.ReasonFetch, err))
	if ruling.Verdict != policy.Allow {
		r.report(ruling)
	}
	if ruling.Verdict.Passes() {
		return nil
	}
	return err
}

// The parts of a frame's first two bytes (RFC 6455, section 5.2).
const (
	finalBit     = 0x80
	reservedBits = 0x70
	opcodeBits   = 0x0f
	controlBit   = 0x08
	maskBit      = 0x80
	maxControl   = 125
)

var errFrame = errors.New("a WebSocket frame is malformed, or uses an extension")

// message reads the payload of one message from its frames, and no byte past them.
type message struct {
	frames         io.Reader
	started, final bool
	mask           [4]byte
	offset, left   uint64
	err            error
}

func (m *message) Read(p []byte) (int, error) {
	for m.left == 0 && !m.final && m.err == nil {
		m.err = m.nextFrame()
	}
	if m.err != nil || m.left == 0 {
		return 0, cmp.Or(m.err, io.EOF)
	}
	n, err := m.frames.Read(p[:min(uint64(len(p)), m.left)])
	for i := range p[:n] {
		p[i] ^= m.mask[(m.offset+uint64(i))%4]
	}
	if m.offset, m.left = m.offset+uint64(n), m.left-uint64(n); m.left > 0 {
		m.err = unexpectedEOF(err)
	}
	return n, nil
}

func unexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (m *message) fill(p []byte) error {
	_, err := io.ReadFull(m.frames, p)
	return unexpectedEOF(err)
}

// nextFrame reads a data frame's header, or a whole control frame.
func (m *message) nextFrame() error {
	var head [2]byte
	if err := m.fill(head[:]); err != nil {
		return err
	}
	length := uint64(head[1] &^ maskBit)
	if length > maxControl {
		var long [8]byte
		size := map[uint64]int{126: 2, 127: 8}[length]
		if err := m.fill(long[8-size:]); err != nil {
			return err
		}
		length = binary.BigEndian.Uint64(long[:])
	}
	opcode, final := head[0]&opcodeBits, head[0]&finalBit != 0
	switch {
	case head[0]&reservedBits != 0 || head[1]&maskBit == 0 || opcode&^controlBit > 2:
		return errFrame
	case length > MaxBody:
		return errTooLarge
	case opcode&controlBit != 0 && final && length <= maxControl:
		return m.fill(make([]byte, len(m.mask)+int(length)))
	case opcode&controlBit != 0 || m.started != (opcode == 0):
		return errFrame
	}
	m.started, m.final, m.offset, m.left = true, final, 0, length
	return m.fill(m.mask[:])
}
