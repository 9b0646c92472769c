package relay

import (
	"bytes"
	"sync"
)

// A stream takes the smallest buffer that suits its source, and a larger one if a head needs it.
const (
	// requestSize holds most requests.
	requestSize = 2 << 10
	// bulkSize is for plain responses. Outside TLS, what is larger is spliced.
	bulkSize = 8 << 10
	// recordSize is the most that one TLS record carries.
	recordSize = 16 << 10
	// maxHead is the limit on a request line with its header fields.
	maxHead = 64 << 10
)

var (
	bufferPools = [...]struct {
		size int
		pool sync.Pool
	}{{size: requestSize}, {size: bulkSize}, {size: recordSize}, {size: maxHead}}

	// scratchBuffers are for what is put together for one write.
	scratchBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// takeBuffer returns one of at least size bytes, up to maxHead, and the pool to which it must go back.
func takeBuffer(size int) (*[]byte, *sync.Pool) {
	class := &bufferPools[0]
	for i := 1; class.size < size; i++ {
		class = &bufferPools[i]
	}
	buffer, found := class.pool.Get().(*[]byte)
	if !found {
		buffer = new(make([]byte, class.size))
	}
	return buffer, &class.pool
}

func releaseScratch(buffer *bytes.Buffer) {
	buffer.Reset()
	scratchBuffers.Put(buffer)
}
