//go:build linux

package daemon

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

// maxSharedLookups bounds the upstream sockets of all namespaces but the daemon's own. Each filter
// has its own bound, but an agent can make many namespaces.
const maxSharedLookups = 256

// upstreamQuota counts those sockets.
type upstreamQuota struct{ open atomic.Int32 }

// dial fails at once when the quota is used up, since waiting would hold a goroutine for each lookup.
func (q *upstreamQuota) dial(ctx context.Context, network, address string) (net.Conn, error) {
	release := sync.OnceFunc(func() { q.open.Add(-1) })
	if q.open.Add(1) > maxSharedLookups {
		release()
		return nil, errors.New("too many lookups at once")
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		release()
		return nil, err
	}
	return countedConn{conn, release}, nil
}

type countedConn struct {
	net.Conn
	release func()
}

func (c countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
