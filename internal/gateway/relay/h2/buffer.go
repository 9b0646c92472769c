package h2

import (
	"slices"
	"sync"
)

// chunkSize is the most that one TLS record carries.
const chunkSize = 16 << 10

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// buffer is a queue of bytes that takes no memory while it is empty.
type buffer struct {
	memory Memory
	chunks [][]byte
	size   int
}

func (b *buffer) write(data []byte) {
	for b.size += len(data); len(data) > 0; {
		if len(b.chunks) == 0 || len(b.chunks[len(b.chunks)-1]) == chunkSize {
			b.memory.Hold(chunkSize)
			b.chunks = append(b.chunks, chunks.Get().(*[chunkSize]byte)[:0])
		}
		last := &b.chunks[len(b.chunks)-1]
		n := min(len(data), chunkSize-len(*last))
		*last, data = append(*last, data[:n]...), data[n:]
	}
}

// pop removes the oldest chunk, which the caller must free.
func (b *buffer) pop() []byte {
	chunk := b.chunks[0]
	b.chunks, b.size = slices.Delete(b.chunks, 0, 1), b.size-len(chunk)
	return chunk
}

// free needs no lock.
func (b *buffer) free(chunk []byte) {
	chunks.Put((*[chunkSize]byte)(chunk[:chunkSize]))
	b.memory.Hold(-chunkSize)
}
