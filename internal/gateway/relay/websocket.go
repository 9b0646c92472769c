package relay

import (
	"encoding/binary"
	"io"

	"github.com/egressd/egressd/internal/gateway/inspect"
)

// The bits of a WebSocket frame's first two bytes, from RFC 6455 section 5.2.
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
	opcodeBits   = 0x0f
	maskBit      = 0x80
	length16     = 126
	length64     = 127

	errBadFrame unreadable = "a WebSocket frame from the server is masked, compressed or too long"
)

// scrubUpgraded passes all that a server sends after an upgrade, without echoes.
func scrubUpgraded(in *stream, secrets *inspect.Secrets, webSocket bool) error {
	switch {
	case secrets == nil:
		return in.forward(untilClose)
	case !webSocket:
		filter := Clearance{Secrets: secrets}
		if err := filter.copyBody(in, in, 0, ""); err != nil {
			return err
		}
		return io.EOF
	}
	fragments := &fragmentWriter{out: in}
	whole, fragmented := secrets.Scrubber(in), secrets.Scrubber(fragments)
	for {
		first, headerSize, length, err := peekFrame(in)
		if err != nil {
			return err
		}
		isFinal, opcode := first&finalBit != 0, first&opcodeBits
		if isFinal && opcode != 0 || opcode&controlBit != 0 {
			in.pass(headerSize)
			err = scrubPayload(in, length, whole, true)
		} else {
			// An echo may span fragments, so the message is cut into new ones as it is scrubbed.
			in.skip(headerSize)
			fragments.opcode |= opcode
			if err = scrubPayload(in, length, fragmented, isFinal); err == nil && isFinal {
				err = fragments.send(finalBit, nil)
			}
		}
		if err != nil {
			return err
		}
	}
}

func peekFrame(in *stream) (first byte, headerSize int, length int64, err error) {
	header, err := in.peek(2)
	if err != nil {
		return 0, 0, 0, err
	}
	first, length = header[0], int64(header[1])
	switch length {
	case length16:
		if header, err = in.peek(4); err == nil {
			length = int64(binary.BigEndian.Uint16(header[2:]))
		}
	case length64:
		if header, err = in.peek(10); err == nil {
			length = int64(binary.BigEndian.Uint64(header[2:]))
		}
	}
	if err == nil && (first&reservedBits != 0 || header[1]&maskBit != 0 || length < 0 || length == untilClose) {
		err = errBadFrame
	}
	return first, len(header), length, err
}

func scrubPayload(in *stream, length int64, scrubber *inspect.Scrubber, isFinal bool) error {
	if err := in.flush(); err != nil {
		return err
	}
	if err := inspect.CopyPromptly(scrubber, &bodyReader{in: in, body: framing{length: length}}); err != nil || !isFinal {
		return err
	}
	return scrubber.Finish()
}

// fragmentWriter sends each write as one fragment of a message.
type fragmentWriter struct {
	out    *stream
	opcode byte // of the message, until its first fragment has gone
}

func (w *fragmentWriter) Write(data []byte) (int, error) { return len(data), w.send(0, data) }

func (w *fragmentWriter) send(flags byte, data []byte) error {
	frame := []byte{flags | w.opcode, byte(len(data))}
	switch w.opcode = 0; {
	case len(data) > 0xffff:
		frame = binary.BigEndian.AppendUint64([]byte{frame[0], length64}, uint64(len(data)))
	case len(data) >= length16:
		frame = binary.BigEndian.AppendUint16([]byte{frame[0], length16}, uint16(len(data)))
	}
	_, err := w.out.Write(append(frame, data...))
	return err
}
