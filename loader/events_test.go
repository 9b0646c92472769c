package loader

import (
	"errors"
	"io"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestTheEventReaderGoesOnAfterAnError(t *testing.T) {
	guard, group := newGuard(t)
	attach(t, guard, group)
	reader, err := guard.Events()
	must(t, err)
	reader.ring.SetDeadline(time.Now())
	if _, err := reader.Next(); err == nil || errors.Is(err, io.EOF) {
		t.Fatalf("a failed read gives %v", err)
	}
	reader.ring.SetDeadline(time.Time{})

	refused := netip.MustParseAddrPort("192.0.2.1:22")
	if err := agentSockets(t, group, unix.SOCK_STREAM, 1)[0].connect(refused); !errors.Is(err, unix.EPERM) {
		t.Fatalf("connect gives %v", err)
	}
	for event := (Event{}); event.Socket.Peer != refused; {
		event, err = reader.Next()
		must(t, err)
	}
	must(t, reader.Close())
	if _, err := reader.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("a closed reader gives %v", err)
	}
}
