package loader

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"pgregory.net/rapid"

	"github.com/egressd/egressd/bpf"
)

// oneWay is a connection that yields fixed bytes, and keeps what is written to it.
type oneWay struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *oneWay) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *oneWay) Write(p []byte) (int, error) { return c.out.Write(p) }

// helloMessage is the handshake message of a real client, without its record header.
func helloMessage(config *tls.Config) []byte {
	conn := &oneWay{in: bytes.NewReader(nil)}
	config.Rand = rand.NewChaCha8([32]byte{})
	_ = tls.Client(conn, config).Handshake() // it ends at the missing answer
	const header = 5
	record := conn.out.Bytes()
	return record[header:][:int(record[3])<<8|int(record[4])]
}

func inRecords(message []byte, size int) (stream []byte) {
	for part := range slices.Chunk(message, size) {
		stream = append(append(stream, 22, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return stream
}

// goReads returns the server name in the hello that Go's server finds in a stream.
func goReads(stream []byte) (name string, found bool) {
	_ = tls.Server(&oneWay{in: bytes.NewReader(stream)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, found = hello.ServerName, true
			return nil, errors.New("seen")
		},
	}).Handshake()
	return name, found
}

type helloParser struct{ collection *ebpf.Collection }

func newHelloParser(t testing.TB) helloParser {
	guard, _ := newGuard(t)
	programs, err := guard.load(bpf.GuardProgQueryHello)
	must(t, err)
	t.Cleanup(programs.Close)
	return helloParser{programs.collection}
}

// read gives the kernel's parser a stream in segments of these sizes, over and over.
func (p helloParser) read(t fataler, stream []byte, sizes []int) *SocketState {
	query := bpf.GuardQuery{Socket: bpf.GuardSocketState{Shown: uint8(bpf.GuardShownSHOWN_NOTHING)}}
	for i := 0; len(stream) > 0 && query.Socket.Hello.Done == 0; i++ {
		size := min(sizes[i%len(sizes)], len(stream))
		must(t, runQuery(p.collection, bpf.GuardProgQueryHello, &query, slices.Concat(emptyFrame, stream[:size])))
		stream = stream[size:]
	}
	return &SocketState{query.Socket}
}

// check is the parser's promise: if Go's server reads a hello, then the parser has either read the
// same name or refused. It has not called the stream plain, and is not still waiting.
func (p helloParser) check(t fataler, stream []byte, sizes []int) {
	state := p.read(t, stream, sizes)
	name, found := goReads(stream)
	if !found || state.raw.Shown == uint8(bpf.GuardShownSHOWN_UNREADABLE) {
		return
	}
	if state.raw.Hello.Done == 0 || state.Name() == "" || state.Name() != asciiLower(name) {
		t.Fatal("Go reads ", []byte(name), ", and the kernel ", []byte(state.Name()), " with ", state.raw.Hello)
	}
}

func asciiLower(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}

func drawHello(t *rapid.T) (name string, message []byte) {
	name = rapid.StringMatching(`([a-zA-Z0-9_-]{1,60}\.){0,3}[a-zA-Z]{1,60}`).Draw(t, "name")
	return name, helloMessage(&tls.Config{
		ServerName:       name,
		MaxVersion:       rapid.SampledFrom([]uint16{tls.VersionTLS12, tls.VersionTLS13}).Draw(t, "version"),
		NextProtos:       slices.Repeat([]string{strings.Repeat("p", 200)}, rapid.SampledFrom([]int{0, 1, 60}).Draw(t, "protocols")),
		CurvePreferences: rapid.SampledFrom([][]tls.CurveID{nil, {tls.X25519}}).Draw(t, "curves"),
	})
}

var (
	recordSizes  = rapid.SampledFrom([]int{16384, 16384, 512, 50, 7, 2})
	segmentSizes = rapid.Custom(func(t *rapid.T) []int {
		return append(rapid.SliceOfN(rapid.IntRange(1, 200), 0, 6).Draw(t, "small"), rapid.IntRange(100, 1400).Draw(t, "large"))
	})
)

func TestEveryRealHelloIsRead(t *testing.T) {
	seeded(t)
	parser := newHelloParser(t)
	rapid.Check(t, func(t *rapid.T) {
		name, message := drawHello(t)
		state := parser.read(t, inRecords(message, recordSizes.Draw(t, "record")), segmentSizes.Draw(t, "segments"))
		if state.raw.Hello.Done == 0 || state.Name() != strings.ToLower(name) {
			t.Fatalf("read %q, with %+v", state.Name(), state.raw.Hello)
		}
	})
}

func TestNoMutatedHelloHidesAName(t *testing.T) {
	seeded(t)
	parser := newHelloParser(t)
	rapid.Check(t, func(t *rapid.T) {
		_, message := drawHello(t)
		for range 20 {
			stream := inRecords(message, recordSizes.Draw(t, "record"))
			for range rapid.IntRange(1, 3).Draw(t, "mutations") {
				at := rapid.IntRange(0, min(len(stream)-1, 260)).Draw(t, "at")
				removed := min(rapid.SampledFrom([]int{1, 1, 1, 0, 2}).Draw(t, "removed"), len(stream)-at)
				stream = slices.Replace(stream, at, at+removed, rapid.Byte().Draw(t, "byte"))
			}
			parser.check(t, stream, segmentSizes.Draw(t, "segments"))
		}
	})
}

// handMade is a hello with exactly these extensions.
func handMade(extensions ...[]byte) []byte {
	body := slices.Concat([]byte{3, 3}, make([]byte, 32), []byte{0, 0, 2, 0x13, 1, 1, 0}, sized(slices.Concat(extensions...)))
	return inRecords(slices.Concat([]byte{1, 0}, sized(body)), 16384)
}

func sized(data []byte) []byte { return append([]byte{byte(len(data) >> 8), byte(len(data))}, data...) }

func serverNames(names ...string) []byte {
	var list []byte
	for _, name := range names {
		list = slices.Concat(list, []byte{0}, sized([]byte(name)))
	}
	return append([]byte{0, 0}, sized(sized(list))...)
}

func padding(size int) []byte { return append([]byte{0, 21}, sized(make([]byte, size))...) }

type helloShape struct {
	stream []byte
	shown  bpf.GuardShown
	name   string
}

func helloShapes() map[string]helloShape {
	const name, plain, unreadable = bpf.GuardShownSHOWN_NAME, bpf.GuardShownSHOWN_PLAIN, bpf.GuardShownSHOWN_UNREADABLE
	good := handMade(serverNames("a.test"))
	sslRequest, gssRequest := []byte{0, 0, 0, 8, 4, 210, 22, 47}, []byte{0, 0, 0, 8, 4, 210, 22, 48}
	longest := strings.Repeat("A", 253)
	return map[string]helloShape{
		"the name last":              {handMade(padding(3000), serverNames("a.test")), name, "a.test"},
		"an empty extension last":    {handMade(serverNames("a.test"), padding(0)), name, "a.test"},
		"capitals and a dot":         {handMade(serverNames("A.Test@[`{.")), name, "a.test@[`{"},
		"the longest name":           {handMade(serverNames(longest + ".")), name, strings.ToLower(longest)},
		"a name that ends in NUL":    {handMade(serverNames("a.test\x00")), name, "a.test\x00"},
		"a name too long":            {handMade(serverNames(longest + "aa")), unreadable, ""},
		"no name":                    {handMade(padding(10)), unreadable, ""},
		"no extensions":              {handMade(), unreadable, ""},
		"an empty name":              {handMade(serverNames("")), unreadable, ""},
		"two names in one list":      {handMade(serverNames("a.test", "b.test")), unreadable, ""},
		"two name extensions":        {handMade(serverNames("a.test"), padding(2000), serverNames("b.test")), unreadable, ""},
		"past 16 KiB":                {handMade(serverNames("a.test"), padding(16384)), unreadable, ""},
		"a second hello in a record": {inRecords(slices.Concat(good[5:], good[5:]), 16384), unreadable, ""},
		"behind a warning":           {append([]byte{21, 3, 1, 0, 2, 1, 90}, good...), unreadable, ""},
		"behind an odd warning":      {append([]byte{21, 0, 0, 0, 2, 1, 90}, good...), unreadable, ""},
		"an odd record version":      {append([]byte{22, 15, 0}, good[3:]...), name, "a.test"},
		"behind Postgres's request":  {slices.Concat(sslRequest, good), name, "a.test"},
		"behind two such requests":   {slices.Concat(gssRequest, sslRequest, good), name, "a.test"},
		"behind a padded request":    {slices.Concat([]byte{0, 0, 0, 9}, sslRequest[4:], []byte{0}, good), unreadable, ""},
		"Postgres with no TLS":       {slices.Concat(sslRequest, []byte{0, 0, 0, 9, 0, 3, 0, 0, 0}), plain, ""},
		"ssh":                        {[]byte("SSH-2.0-x\r\n"), plain, ""},
		"a length that starts in 22": {[]byte{22, 1, 0, 0, 7, 0, 0, 0}, plain, ""},
	}
}

func TestHelloShapes(t *testing.T) {
	parser := newHelloParser(t)
	for shape, want := range helloShapes() {
		for _, size := range []int{1400, 7, 1} {
			got := parser.read(t, want.stream, []int{size})
			if got.raw.Shown != uint8(want.shown) || got.Name() != want.name || got.raw.Hello.Done == 0 {
				t.Errorf("%s, %d bytes at a time: shown %d with name %q, want %d with %q", shape, size, got.raw.Shown, got.Name(), want.shown, want.name)
			}
		}
	}
}

func FuzzHello(f *testing.F) {
	for _, shape := range helloShapes() {
		f.Add(shape.stream[:min(len(shape.stream), 4000)], uint8(60))
	}
	f.Add(inRecords(helloMessage(&tls.Config{ServerName: "a.test", CurvePreferences: []tls.CurveID{tls.X25519}}), 40), uint8(3))
	parser := newHelloParser(f)
	f.Fuzz(func(t *testing.T, stream []byte, cut uint8) { parser.check(t, stream, []int{int(cut) + 1, 1400}) })
}
