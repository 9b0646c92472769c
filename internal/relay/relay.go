package relay

import "net"

// Relay serves redirected connections. The zero value is ready for use.
type Relay struct{}

// Serve refuses the connection.
func (r *Relay) Serve(client net.Conn, _ Origin) { _ = client.Close() }

// Recheck ends every connection whose current request or tunnel no longer stands.
func (r *Relay) Recheck() {}

// Close ends every connection.
func (r *Relay) Close() {}
