package loader

import (
	"errors"
	"fmt"
	"io"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
)

// Reader reads one of a guard's ring buffers, which keep what came while no daemon was running.
type Reader[T any] struct {
	ring   *ringbuf.Reader
	parse  func(record []byte) (T, error)
	record ringbuf.Record
	failed bool // the last call did
}

// retryDelay keeps a failure that lasts from using up a processor.
const retryDelay = 100 * time.Millisecond

func newReader[T any](m *ebpf.Map, parse func([]byte) (T, error)) (*Reader[T], error) {
	ring, err := ringbuf.NewReader(m)
	if err != nil {
		return nil, fmt.Errorf("open the ring buffer: %w", err)
	}
	return &Reader[T]{ring: ring, parse: parse}, nil
}

// Next waits for an event. After Drain it returns those that remain, and then io.EOF. Any other
// error costs at most one event, and the caller should call it again.
func (r *Reader[T]) Next() (event T, _ error) {
	if r.failed {
		time.Sleep(retryDelay)
	}
	err := r.ring.ReadInto(&r.record)
	if errors.Is(err, ringbuf.ErrFlushed) || errors.Is(err, ringbuf.ErrClosed) {
		return event, io.EOF
	}
	if r.failed = err != nil; r.failed {
		return event, fmt.Errorf("read the ring buffer: %w", err)
	}
	return r.parse(r.record.RawSample)
}

// Drain ends the wait of Next.
func (r *Reader[T]) Drain() error { return r.ring.Flush() }

// Close releases the reader.
func (r *Reader[T]) Close() error { return r.ring.Close() }

// drainRing visits the records that a ring buffer holds now. A record is valid only during its visit.
func drainRing(ring *ringbuf.Reader, visit func(record []byte) error) error {
	err := ring.Flush()
	for record := new(ringbuf.Record); err == nil; {
		if err = ring.ReadInto(record); errors.Is(err, ringbuf.ErrFlushed) {
			return nil
		} else if err == nil {
			err = visit(record.RawSample)
		}
	}
	return err
}

// cutStruct copies a C structure off the front of data.
func cutStruct[T any](data []byte) (value T, rest []byte, err error) {
	size := int(unsafe.Sizeof(value))
	if len(data) < size {
		return value, nil, fmt.Errorf("the kernel gave %d bytes for a %T", len(data), value)
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), size), data)
	return value, data[size:], nil
}
