package h2

import (
	"cmp"
	"errors"
	"io"

	"golang.org/x/net/http2"
)

const (
	errProtocol    = http2.ConnectionError(http2.ErrCodeProtocol)
	errFlowControl = http2.ConnectionError(http2.ErrCodeFlowControl)

	// longHeadCost is the most that the Framer and the decoder keep of a head in several frames, as
	// a multiple of the limit on its size.
	longHeadCost = 6
)

// receive handles the peer's frames until one is a fault of the whole connection, or none can be read.
func (c *Conn) receive() error {
	for largest, sawLongHead := 0, false; ; {
		header, err := c.framer.ReadFrameHeader()
		if errors.Is(err, http2.ErrFrameTooLarge) {
			return http2.ConnectionError(http2.ErrCodeFrameSize)
		} else if err != nil {
			return err
		}
		if header.Type == http2.FrameData || header.Type == http2.FrameHeaders { // other frames can help to free memory
			c.transport.Pause()
		}
		if size := int(header.Length); size > largest { // the Framer keeps a buffer of this size
			c.transport.Hold(size - largest)
			largest = size
		}
		if header.Type == http2.FrameHeaders && !header.Flags.Has(http2.FlagHeadersEndHeaders) && !sawLongHead {
			sawLongHead = true
			c.transport.Hold(longHeadCost * int(c.framer.MaxHeaderListSize))
		}
		frame, err := c.framer.ReadFrameForHeader(header)
		if err := c.handle(header, frame, err); err != nil {
			return err
		}
	}
}

// handle takes a frame, or the error that the Framer found in it.
func (c *Conn) handle(header http2.FrameHeader, frame http2.Frame, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.out.size >= 2*maxQueued {
		c.changed.Wait()
	}
	if !c.isSettled() && (header.Type != http2.FrameSettings || header.Flags.Has(http2.FlagSettingsAck)) {
		return errProtocol
	}
	if c.frames++; err == nil {
		err = c.dispatch(frame)
	}
	fault, isOfStream := errors.AsType[http2.StreamError](err)
	switch s := c.streams[header.StreamID]; {
	case !isOfStream:
		return err
	case s != nil:
		s.reset(fault.Code)
	case header.StreamID <= c.lastID: // it is closed already
	case header.Type == http2.FrameHeaders && c.mayPeerOpen(header.StreamID):
		c.lastID = header.StreamID
		c.queueNumbers(http2.FrameRSTStream, header.StreamID, uint32(fault.Code))
	default:
		return http2.ConnectionError(fault.Code)
	}
	return nil
}

func streamFault(code http2.ErrCode) error { return http2.StreamError{Code: code} }

func (c *Conn) dispatch(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		return c.receiveHead(f)
	case *http2.DataFrame:
		return c.receiveData(f)
	case *http2.WindowUpdateFrame:
		return c.receiveWindow(f)
	case *http2.RSTStreamFrame:
		return c.onStream(f.StreamID, func(s *Stream) error {
			switch f.ErrCode {
			case http2.ErrCodeRefusedStream:
				s.refuse()
			case http2.ErrCodeNo: // passed on, this code could make a cut response look whole
				s.fail(ErrCut)
			default:
				s.fail(ResetError(f.ErrCode))
			}
			return nil
		})
	case *http2.SettingsFrame:
		return c.receiveSettings(f)
	case *http2.PingFrame:
		if !f.IsAck() {
			c.queue(http2.FramePing, http2.FlagPingAck, 0, f.Data[:])
		}
	case *http2.GoAwayFrame:
		if c.server == nil {
			c.drain(f.LastStreamID)
		}
	case *http2.PushPromiseFrame:
		return errProtocol
	}
	return nil // priorities and extensions are ignored
}

// onStream calls do if the stream is open. Frames for one that has closed may still be on their way.
func (c *Conn) onStream(id uint32, do func(*Stream) error) error {
	if s := c.streams[id]; s != nil {
		return do(s)
	}
	if id > c.lastID || id%2 == 0 {
		return errProtocol
	}
	return nil
}

func (c *Conn) receiveSettings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	err := f.ForeachSetting(func(s http2.Setting) error {
		switch s.ID {
		case http2.SettingHeaderTableSize:
			c.encoder.SetMaxDynamicTableSize(s.Val)
		case http2.SettingMaxConcurrentStreams:
			c.peerStreams = int(min(s.Val, MaxStreams))
		case http2.SettingInitialWindowSize:
			c.peerWindow = int(s.Val)
		}
		return s.Valid()
	})
	if err != nil {
		return err
	}
	for _, s := range c.streams {
		if c.peerWindow+s.granted > maxWindow {
			return errFlowControl
		}
	}
	c.queue(http2.FrameSettings, http2.FlagSettingsAck, 0, nil)
	c.settle()
	c.changed.Broadcast()
	return nil
}

func (c *Conn) receiveWindow(f *http2.WindowUpdateFrame) error {
	c.changed.Broadcast()
	if f.StreamID == 0 {
		if c.sendWindow += int(f.Increment); c.sendWindow > maxWindow {
			return errFlowControl
		}
		return nil
	}
	return c.onStream(f.StreamID, func(s *Stream) error {
		if s.granted += int(f.Increment); c.peerWindow+s.granted > maxWindow {
			return streamFault(http2.ErrCodeFlowControl)
		}
		return nil
	})
}

func (c *Conn) receiveHead(f *http2.MetaHeadersFrame) error {
	if c.server != nil && c.streams[f.StreamID] == nil && (f.StreamID > c.lastID || len(f.PseudoFields()) > 0) {
		return c.accept(f)
	}
	return c.onStream(f.StreamID, func(s *Stream) error {
		switch {
		case s.gotEnd:
			return streamFault(http2.ErrCodeStreamClosed)
		case f.Truncated:
			return streamFault(http2.ErrCodeProtocol)
		case !s.gotHead:
			return s.receiveResponse(f)
		case !f.StreamEnded() || len(f.PseudoFields()) > 0:
			return streamFault(http2.ErrCodeProtocol)
		}
		s.trailers = f.Fields
		s.holdFields(f.Fields)
		return s.receiveEnd()
	})
}

func (c *Conn) receiveData(f *http2.DataFrame) error {
	size := int(f.Length) // with the padding
	c.count(size)
	return c.onStream(f.StreamID, func(s *Stream) error {
		data := f.Data()
		switch s.credit, s.received = s.credit-size, s.received+int64(len(data)); {
		case s.gotEnd:
			return streamFault(http2.ErrCodeStreamClosed)
		case s.isOverdrawn():
			return streamFault(http2.ErrCodeFlowControl)
		case !s.gotHead, s.expected != unknownLength && s.received > s.expected:
			return streamFault(http2.ErrCodeProtocol)
		case s.readErr == nil:
			s.in.write(data)
			s.arrived.Broadcast()
		}
		if f.StreamEnded() {
			return s.receiveEnd()
		}
		s.replenish()
		return nil
	})
}

func (s *Stream) receiveEnd() error {
	if s.expected != unknownLength && s.received != s.expected {
		return streamFault(http2.ErrCodeProtocol)
	}
	s.gotEnd, s.readErr = true, cmp.Or(s.readErr, io.EOF)
	s.forgetIfComplete()
	s.arrived.Broadcast()
	return nil
}
