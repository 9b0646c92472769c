// The guard's state. All of it is pinned and outlives the daemon, so a change to any layout or
// meaning here needs a new schema number and a migration in package loader. Zero values refuse.
#pragma once

#include "address.h"
#include "tables.h"

// Deadlines are nanoseconds since boot.
#define FOREVER 0x7fffffffffffffffULL

#define NAME_SIZE 256
#define DNS_PORT 53
#define HTTPS_PORT 443

#define MAP(name, kind, key_type, value_type, entries, flags)                                                \
	struct {                                                                                             \
		__uint(type, BPF_MAP_TYPE_##kind);                                                           \
		__type(key, key_type);                                                                       \
		__type(value, value_type);                                                                   \
		__uint(max_entries, entries);                                                                \
		__uint(map_flags, flags);                                                                    \
	} name SEC(".maps")

// ---- The policy. The daemon fills the half that is not in use, then raises the generation.

struct switches {
	__u32 generation;     // its low bit picks the settings
	__u32 report_allowed; // someone follows allowed connections
	__u64 lost_reported;  // the daemons' own note of how much of COUNTER_LOST they have passed on
};
MAP(switches, ARRAY, __u32, struct switches, 1, 0);

struct settings {
	__u64 pause_until;
	__u64 listen_set;
	__u64 home_netns;    // the daemon's
	__u32 pid_namespace; // the daemon's, or 0 for the initial one
	__u32 tag;           // the priority of this guard's daemon's sockets, which only root can set
	__u8 mode;
	__u8 lenient;         // strict = false
	__u8 table;           // which half of address_rules is in force
	__u8 has_rules;       // that half is not empty
	__u8 has_name_limits; // it has entries for names
	__u8 grant_half;      // which of each grant's sets is in force
	__u16 mirror_device;  // the device that carries 127.0.0.1 under WSL2's mirrored networking, or 0
};
MAP(settings, ARRAY, __u32, struct settings, 2, 0);

// Every daemon's tag starts with these bits.
#define TAG_MASK 0xff000000
#define TAG_PREFIX 0xe6000000

// policy.Access: for each way in which a port can be open, until when.
struct access {
	__u64 exempt, any, tls, plain, http;
	__u8 deny, proxy, inspect;
	__u8 unused[5];
};

// A set is what the rules say about every port of one host. Its number is a hash of that.
struct port_key {
	__u32 prefix_length;
	__u32 set[2];
	__u16 transport;
	__be16 port;
};
MAP(ports, LPM_TRIE, struct port_key, struct access, 1 << 26, BPF_F_NO_PREALLOC);

enum rule_kind {
	RULE_IPV6,
	RULE_IPV4, // apart, so that ::/0 does not hold the mapped addresses
	// The patterns of names that are denied or inspected, as names.h describes.
	RULE_NAME, // addr holds a hash
	RULE_GLOB, // addr holds the number of one letter of a pattern with a star in a label
};

struct rule_key {
	__u32 prefix_length;
	__u16 table;
	__u16 kind;
	struct address addr;
};

struct rule {
	__u64 set;
	__u32
	    next; // prefix_length of the next wider rule, or 0; for RULE_GLOB, where the next pattern starts
	__u32 letter; // of RULE_GLOB
};
MAP(address_rules, LPM_TRIE, struct rule_key, struct rule, 1 << 22, BPF_F_NO_PREALLOC);

// ---- What the allowed names resolved to.

struct grant {
	__u64 sets[2]; // under the policy in force and under the next, so that one write switches them all
	__u64 until;   // for new connections; an open one asks only whether the grant is still there
	__u32 id;      // stands for the name in the traffic counts; never 0
	__u32 unused;
};

struct grant_key {
	__u8 name[NAME_SIZE]; // lower case, padded with zeros
	struct address addr;
	__u64 name_length; // so that a name ending in NUL is another name
};
MAP(grants, HASH, struct grant_key, struct grant, 32768, BPF_F_NO_PREALLOC);

// For each address, all its names' grants together: what connect can know before a name is shown.
MAP(shared_grants, HASH, struct address, struct grant, 32768, BPF_F_NO_PREALLOC);

// ---- Network namespaces, by cookie.

// The loopback port on which the daemon listens in each.
MAP(daemon_ports, HASH, __u64, __u32, 1024, BPF_F_NO_PREALLOC);

// When the daemon was last told of a namespace in which it does not listen.
MAP(noticed, LRU_HASH, __u64, __u64, 256, 0);

struct local_key {
	__u64 netns;
	struct address addr;
};
MAP(local_addresses, HASH, struct local_key, __u8, 32768, BPF_F_NO_PREALLOC);

// ---- Sockets.

struct process {
	__u32 pid, uid;
	__u8 comm[16];
};

enum role {
	ROLE_OUTBOUND,
	ROLE_INBOUND,    // a listener, and what it accepted
	ROLE_REDIRECTED, // connected to the daemon
};

enum phase {
	PHASE_OPENING, // not yet judged on its first bytes
	PHASE_ADMITTED,
	PHASE_REFUSED,
};

// What a TCP connection's first bytes have shown.
enum shown {
	SHOWN_MISSED, // it is older than the guard, or inbound
	SHOWN_NOTHING,
	SHOWN_NAME,
	SHOWN_PLAIN,
	SHOWN_UNREADABLE, // TLS, with no name that can be read with certainty
	SHOWN_CHANGEABLE, // bytes in pages that the sender can still change, as after sendfile
};

enum route {
	ROUTE_DIRECT,
	ROUTE_RELAY,
	ROUTE_PROXY,
	ROUTE_INSPECT,
};

// The place that the TLS parser has reached. It holds no copy of the hello.
struct hello {
	__u32 first_seq, next_seq;
	__u32 at, end;                  // what is left of the packet in hand
	__u32 window_start, window_end; // the part of it that has been copied
	__u32 record_length, record_left;
	__u32 left; // of the hello
	__u32 skip; // bytes before the next field
	__u32 want; // bytes that the field still lacks
	__u32 value;
	__u32 name_size; // as announced
	__u8 field;
	__u8 header_read; // bytes of the record's header
	__u8 record_type;
	__u8 started; // the SYN has been seen
	__u8 is_tls, has_name, done;
	__u8 preamble_read; // bytes of what may be Postgres's request to start TLS
};

// No process can list the sockets that have a state, so a migration cannot convert it. Its size and
// the place of each field are therefore fixed, and a new field must start as zero.
struct socket_state {
	__u32 generation; // of the policy that judged it
	__u8 phase, role, shown, route;
	__u64 until;
	__u8 own;            // the peer is the agent's socket; inbound, any program of this machine
	__u8 needs_loopback; // it was admitted as staying on this machine
	__u8 verdict;
	__u8 shares_port;     // another socket may be bound to its port, and get the packets meant for it
	__u16 daemon_port;    // where it was redirected
	__u8 rewritten;       // another program turned the connection from peer to one of its backends
	__u8 device_deferred; // the program takes it to be bound to device: see device.h
	__u64 netns;
	struct process who;
	struct endpoint original; // what it asked for before that
	struct endpoint peer;     // the destination that generation and until are about
	union {
		__u32 grant_id;   // direct TCP: of the grant for the name that it showed, or 0
		__u32 device;     // redirected TCP: the one that the program bound it to, or 0
		__u32 peer_claim; // UDP
	};
	struct hello hello;
	struct grant_key named;
};
MAP(sockets, SK_STORAGE, int, struct socket_state, 0, BPF_F_NO_PREALLOC | BPF_F_CLONE);

// Who is behind each flow that was redirected to the daemon.
struct client_key {
	__u64 netns;
	struct endpoint source;
	__u32 transport;
};

struct client {
	struct process who;
	struct endpoint original;
	__u32 route;
	__u32 device, mark; // as the program set them, for the daemon's own connection to the server
};
MAP(clients, LRU_HASH, struct client_key, struct client, 8192, 0);

// For a UDP socket and a peer, the enum role of the socket: inbound if the peer spoke first.
struct exchange_key {
	__u64 socket;
	struct endpoint peer;
	__u32 unused;
};
MAP(exchanges, LRU_HASH, struct exchange_key, __u32, 2048, 0);

// ---- Reports.

enum counter {
	COUNTER_ALLOWED,
	COUNTER_LOST,
	COUNTERS,
};
MAP(counters, PERCPU_ARRAY, __u32, __u64, COUNTERS, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 19);
} events SEC(".maps");

static __always_inline struct switches *current_switches(void)
{
	return bpf_map_lookup_elem(&switches, &(__u32){0});
}

static __always_inline struct settings *settings_of(__u32 generation)
{
	return bpf_map_lookup_elem(&settings, &(__u32){generation & 1});
}

static __always_inline struct settings *current_settings(void)
{
	struct switches *now = current_switches();

	return now ? settings_of(now->generation) : NULL;
}

static __always_inline __u32 current_generation(void)
{
	struct switches *now = current_switches();

	return now ? now->generation : 0;
}

// Whether the verdict that a socket remembers still holds.
static __always_inline bool is_current(const struct socket_state *state)
{
	struct switches *now = current_switches();

	return now && now->generation == state->generation &&
	       (state->until == FOREVER || state->until > bpf_ktime_get_boot_ns());
}
