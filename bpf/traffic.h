// Counts what passes to and from other hosts. A TCP connection costs nothing until it closes, when
// the kernel's own totals are added. The daemon reads those of open connections itself.
#pragma once

#include "device.h"

struct amounts {
	__u64 connections, sent, received;
};

// Rows form a tree, in which each row counts the rows below it, so that a flood uses up only its
// own branch's room. What finds no room is added to the row above.
enum traffic_level {
	TRAFFIC_CLASS, // all addresses with a grant, or all without
	TRAFFIC_ADDRESS,
	TRAFFIC_DETAIL,
};

#define TRAFFIC_ROWS 4096
#define ROWS_IN_CLASS 2000
#define ROWS_IN_CLASS_FOR_DETAIL 1000 // the rest is kept for new addresses
#define ROWS_IN_ADDRESS 32

struct traffic_key {
	struct endpoint peer; // with the local port, if inbound
	__u32 grant_id;
	__u8 comm[16];
	__u8 level, proto, inbound, granted_class;
};

struct traffic_row {
	struct amounts amounts;
	__u64 rows_below;
	__u8 name[NAME_SIZE];
};
// The daemon takes the rows out as it reads them.
MAP(traffic, HASH, struct traffic_key, struct traffic_row, TRAFFIC_ROWS, BPF_F_NO_PREALLOC);

// How much of each open connection's traffic the daemon has already taken, by the socket's cookie.
MAP(traffic_taken, HASH, __u64, struct amounts, 4096, BPF_F_NO_PREALLOC);

// Set when a connection opens, and cleared by the daemon, which need not list an idle guard's sockets.
MAP(traffic_opened, ARRAY, __u32, __u32, 1, 0);

static const struct traffic_row empty_row;

// Makes sure of a row, and counts it in its class if it is new. It is NULL if there is no room.
static __always_inline struct traffic_row *row_for(const struct traffic_key *key, struct traffic_row *class,
                                                   __u64 room)
{
	if (class->rows_below < room && !bpf_map_update_elem(&traffic, key, &empty_row, BPF_NOEXIST))
		__sync_fetch_and_add(&class->rows_below, 1);
	return bpf_map_lookup_elem(&traffic, key);
}

// Makes the row for wanted. Without room for it, wanted becomes the key of the nearest row above.
VERIFIED_ONCE int make_row(struct traffic_key *wanted)
{
	if (!wanted)
		return 0;
	struct traffic_key key = {.peer.addr = wanted->peer.addr};
	bool granted = bpf_map_lookup_elem(&shared_grants, &key.peer.addr);

	key = (struct traffic_key){.level = TRAFFIC_CLASS, .granted_class = granted};
	bpf_map_update_elem(&traffic, &key, &empty_row, BPF_NOEXIST);
	struct traffic_row *class = bpf_map_lookup_elem(&traffic, &key);

	if (!class)
		return 0;
	key = (struct traffic_key){.level = TRAFFIC_ADDRESS, .peer.addr = wanted->peer.addr};
	struct traffic_row *address = row_for(&key, class, ROWS_IN_CLASS);

	if (!address) {
		*wanted = (struct traffic_key){.level = TRAFFIC_CLASS, .granted_class = granted};
		return 0;
	}
	key = *wanted;
	if (address->rows_below < ROWS_IN_ADDRESS && row_for(&key, class, ROWS_IN_CLASS_FOR_DETAIL))
		__sync_fetch_and_add(&address->rows_below, 1);
	else
		*wanted = (struct traffic_key){.level = TRAFFIC_ADDRESS, .peer.addr = key.peer.addr};
	return 0;
}

static __always_inline struct traffic_row *
add_traffic(struct traffic_key *key, const struct socket_state *state, struct amounts amounts)
{
	key->level = TRAFFIC_DETAIL;
	__builtin_memcpy(key->comm, __builtin_assume_aligned(state->who.comm, 4), sizeof(key->comm));
	struct traffic_row *row = bpf_map_lookup_elem(&traffic, key);

	if (!row) {
		make_row(key);
		if (!(row = bpf_map_lookup_elem(&traffic, key)))
			return NULL;
	}
	if (amounts.connections)
		__sync_fetch_and_add(&row->amounts.connections, amounts.connections);
	if (amounts.sent)
		__sync_fetch_and_add(&row->amounts.sent, amounts.sent);
	if (amounts.received)
		__sync_fetch_and_add(&row->amounts.received, amounts.received);
	return row;
}

// What count_datagram is told of a packet.
enum datagram_kind {
	DATAGRAM_SENT,
	DATAGRAM_FIRST_SENT, // it counts as a connection too
	DATAGRAM_RECEIVED,
};

VERIFIED_ONCE int count_datagram(const struct socket_state *state, const struct endpoint *peer, __u32 proto,
                                 __u32 kind, __u32 size)
{
	if (!state || !peer)
		return 0;
	struct traffic_key key = {.peer = *peer, .proto = proto};

	if (kind == DATAGRAM_RECEIVED)
		add_traffic(&key, state, (struct amounts){.received = size});
	else
		add_traffic(&key, state, (struct amounts){kind == DATAGRAM_FIRST_SENT, size, 0});
	return 0;
}

#define STATE(name) (1 << BPF_TCP_##name)
#define HAS_SENT_FIN (STATE(FIN_WAIT1) | STATE(FIN_WAIT2) | STATE(CLOSING) | STATE(LAST_ACK))
#define HAS_RECEIVED_FIN (STATE(CLOSE_WAIT) | STATE(CLOSING) | STATE(LAST_ACK))

static __always_inline __u64 less(__u64 total, __u64 part)
{
	return total - min(total, part);
}

// A closing connection's payload. TCP's totals count a byte for the SYN and for each FIN. What was
// sent and not acknowledged counts too, as the server may well have it.
static __always_inline struct amounts totals_of(const struct bpf_sock_ops *ctx, bool inbound)
{
	__u32 last_state = 1 << ctx->args[0];
	__u64 sent = ctx->bytes_acked + (__u32)(ctx->snd_nxt - ctx->snd_una);

	return (struct amounts){1, less(sent, !inbound + !!(last_state & HAS_SENT_FIN)),
	                        less(ctx->bytes_received, !!(last_state & HAS_RECEIVED_FIN))};
}

static __always_inline struct address remote_address(const volatile struct bpf_sock_ops *ctx)
{
	struct address ipv4 = from_ipv4(ctx->remote_ip4);
	struct address ipv6 = {
	    {ctx->remote_ip6[0], ctx->remote_ip6[1], ctx->remote_ip6[2], ctx->remote_ip6[3]}};

	return ctx->family == AF_INET ? ipv4 : ipv6;
}

static __always_inline void count_closed(struct bpf_sock_ops *ctx, const struct socket_state *state)
{
	struct traffic_key key = {
	    .peer = state->peer, .proto = PROTO_TCP, .inbound = state->role == ROLE_INBOUND};
	struct amounts amounts = totals_of(ctx, key.inbound);
	__u64 cookie = bpf_get_socket_cookie(ctx);
	struct amounts *taken = bpf_map_lookup_elem(&traffic_taken, &cookie);

	if (!amounts.sent && (state->phase == PHASE_REFUSED || ctx->args[0] == BPF_TCP_SYN_SENT))
		return;
	if (taken) {
		amounts = (struct amounts){less(1, taken->connections), less(amounts.sent, taken->sent),
		                           less(amounts.received, taken->received)};
		bpf_map_delete_elem(&traffic_taken, &cookie);
	}
	if (key.inbound)
		key.peer = (struct endpoint){remote_address(ctx), ctx->local_port};
	else if (state->shown == SHOWN_NAME)
		key.grant_id = state->grant_id;
	struct traffic_row *row = add_traffic(&key, state, amounts);

	if (row && key.grant_id && !row->name[0])
		__builtin_memcpy(__builtin_assume_aligned(row->name, 8),
		                 __builtin_assume_aligned(state->named.name, 8), NAME_SIZE);
}

// Asks to be called at each change of a new connection's state.
static __always_inline void follow_connection(struct bpf_sock_ops *ctx)
{
	__u32 *opened = bpf_map_lookup_elem(&traffic_opened, &(__u32){0});

	if (opened && !*opened)
		*opened = true;
	bpf_sock_ops_cb_flags_set(ctx, ctx->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
}

SEC("sockops")
int tcp_events(struct bpf_sock_ops *ctx)
{
	if (ctx->op == BPF_SOCK_OPS_TCP_CONNECT_CB || ctx->op == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB)
		follow_connection(ctx);
	if (ctx->op == BPF_SOCK_OPS_TCP_LISTEN_CB)
		bind_deferred_device(ctx, ctx->sk);
	if (ctx->op != BPF_SOCK_OPS_STATE_CB || ctx->args[1] != BPF_TCP_CLOSE ||
	    ctx->args[0] == BPF_TCP_LISTEN || ctx->args[0] == BPF_TCP_CLOSE)
		return PASS;
	struct bpf_sock *sk = ctx->sk;
	struct socket_state *state = sk ? bpf_sk_storage_get(&sockets, sk, NULL, 0) : NULL;

	// The daemon counts what it relays, by the host that each request names.
	if (state && !state->own && state->role != ROLE_REDIRECTED)
		count_closed(ctx, state);
	return PASS;
}
