//go:build linux

package doctor

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/egressd/egressd/cgroup"
)

// settle is how long a listener waits for what should not come. The probe has ended by then, and
// loopback delivers at once.
const settle = 30 * time.Millisecond

// proof sends a payload to a listener of doctor's own, from outside a guard and then from inside,
// and goes by what the listener got.
type proof struct {
	check, what string
	network     string
	addr        netip.Addr
	port        uint16 // 0 for any
	payload     []byte
	// shouldArrive is for traffic that the guard must let through.
	shouldArrive bool
	// openByChoice, if set, says why the policy lets this through.
	openByChoice string
}

// prove runs proofs in the calling thread's network namespace.
func (r *report) prove(group cgroup.Group, proofs []proof) error {
	for _, p := range proofs {
		control, err := p.arrives(nil)
		if err != nil {
			return err
		}
		if !control {
			return fmt.Errorf("%s does not arrive even without a guard, so nothing is proved", p.what)
		}
		arrived, err := p.arrives(&group)
		if err != nil {
			return err
		}
		switch {
		case arrived && p.shouldArrive:
			r.add(p.check, OK, p.what+" gets through", "")
		case !arrived && !p.shouldArrive:
			r.add(p.check, OK, p.what+" is refused", "")
		case arrived && p.openByChoice != "":
			r.add(p.check, Warn, p.what+" gets through, as "+p.openByChoice, "use lock mode with strict on, and exempt only the ports that the agent needs")
		case arrived:
			r.add(p.check, Fail, p.what+" GETS THROUGH", "")
		default:
			r.add(p.check, Fail, p.what+" is refused, and should not be", "")
		}
	}
	return nil
}

func (p proof) arrives(group *cgroup.Group) (bool, error) {
	at, receive, closer, err := p.listen()
	if err != nil {
		return false, err
	}
	defer closer.Close()
	if _, err := probe(group, []attempt{{Network: p.network, Address: at.String(), Payload: p.payload}}); err != nil {
		return false, err
	}
	return receive() > 0, nil
}

// listen returns, with the listener, a function that says how many bytes have reached it.
func (p proof) listen() (at net.Addr, receive func() int, _ io.Closer, _ error) {
	address := netip.AddrPortFrom(p.addr, p.port)
	read := func(conn net.Conn) int {
		_ = conn.SetDeadline(time.Now().Add(settle))
		size, _ := conn.Read(make([]byte, 1))
		return size
	}
	if p.network == "udp" {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
		if err != nil {
			return nil, nil, nil, err
		}
		return conn.LocalAddr(), func() int { return read(conn) }, conn, nil
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, nil, nil, err
	}
	return listener.Addr(), func() int {
		_ = listener.SetDeadline(time.Now().Add(settle))
		conn, err := listener.Accept()
		if err != nil {
			return 0
		}
		defer conn.Close()
		return read(conn)
	}, listener, nil
}
