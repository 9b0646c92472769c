// The hooks on system calls: which sockets may exist, where TCP may connect, and the redirects.
// UDP may connect anywhere, as programs do that to learn their own address. egress.h judges it.
#pragma once

#include "device.h"
#include "local.h"
#include "report.h"

static __always_inline int fail_with(int error)
{
	bpf_set_retval(-error);
	return REFUSE;
}

// Other protocols have no connect hook, or let the sender write the headers.
static __always_inline bool is_ordinary(const struct bpf_sock *sk)
{
	__u32 protocol = sk->protocol;

	if (sk->type == SOCK_STREAM)
		return protocol == IPPROTO_TCP;
	return sk->type == SOCK_DGRAM &&
	       (protocol == IPPROTO_UDP || protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6);
}

SEC("cgroup/sock_create")
int sock_create(struct bpf_sock *sk)
{
	struct settings *settings = current_settings();

	// MPTCP could split a hello between paths. Programs that try it fall back to TCP on this error.
	if (sk->protocol == IPPROTO_MPTCP)
		return fail_with(EPROTONOSUPPORT);
	// Having state is what marks a socket as the agent's own.
	struct socket_state *state = bpf_sk_storage_get(&sockets, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (!state || !settings)
		return fail_with(ENOMEM);
	state->netns = bpf_get_netns_cookie(sk);
	identify(&state->who);
	if (state->netns != settings->home_netns)
		notice_namespace(state);
	if (is_ordinary(sk))
		return PASS;
	if (sk->type == SOCK_RAW &&
	    (settings->mode == MODE_OFF || settings->pause_until > bpf_ktime_get_boot_ns()))
		return PASS;

	struct question q = {.reason = REASON_PROTOCOL};

	report(&q, state, PROTO_OTHER);
	return REFUSE;
}

// Who listens at an address of this machine.
VERIFIED_ONCE int listener_at(struct bpf_sock_addr *ctx, const struct endpoint *at)
{
	if (!at)
		return LISTENER_OTHER;
	struct endpoint from = {at->addr, 0};

	return find_listener(ctx, ctx->type == SOCK_STREAM, &from, at);
}

// Points to at the daemon, if it is the daemon that listens there.
VERIFIED_ONCE int redirect(struct bpf_sock_addr *ctx, struct socket_state *state, struct endpoint *to)
{
	if (!state || !to)
		return REFUSE;
	__u32 *port = bpf_map_lookup_elem(&daemon_ports, &(__u64){state->netns});

	if (!port)
		return fail_with(ECONNREFUSED);
	struct endpoint daemon = {loopback_like(&to->addr), *port};

	if (listener_at(ctx, &daemon) != LISTENER_DAEMON)
		return fail_with(ECONNREFUSED);
	state->role = ROLE_REDIRECTED;
	state->original = *to;
	state->daemon_port = daemon.port;
	*to = daemon;
	return PASS;
}

VERIFIED_ONCE int judge_connect(struct bpf_sock_addr *ctx, struct socket_state *state, struct endpoint *to)
{
	if (!state || !to)
		return REFUSE;
	struct question q = {.peer = *to, .transport = PROTO_TCP, .shown = SHOWN_NOTHING};
	int listener = is_local_address(state->netns, &to->addr) ? listener_at(ctx, to) : LISTENER_OTHER;

	q.own = listener == LISTENER_OWN;
	decide(&q);
	state->own = q.own;
	state->route = q.route;
	state->verdict = q.verdict;
	state->generation = q.generation;
	state->until = q.until;
	state->peer = q.peer;
	if (q.verdict != VERDICT_ALLOW) {
		if (listener == LISTENER_NONE && q.reason != REASON_FLOOR && q.reason != REASON_DENY)
			return passes(&q) ? PASS : fail_with(ECONNREFUSED);
		report(&q, state, PROTO_TCP);
		if (!passes(&q))
			return REFUSE;
	}
	if (q.verdict == VERDICT_ALLOW) {
		count(COUNTER_ALLOWED);
		if (q.route == ROUTE_DIRECT && is_watched()) // the relay reports the others
			report(&q, state, PROTO_TCP);
	}
	return q.route == ROUTE_DIRECT ? PASS : redirect(ctx, state, to);
}

// A TCP socket can disconnect and connect again, and must then keep nothing of its verdict.
static __always_inline void start_over(struct socket_state *state)
{
	state->phase = PHASE_OPENING;
	state->role = ROLE_OUTBOUND;
	state->shown = SHOWN_NOTHING;
	state->route = ROUTE_DIRECT;
	state->until = 0;
	state->own = state->needs_loopback = state->rewritten = false;
	state->daemon_port = 0;
	if (!state->device_deferred)
		state->device = 0;
	state->hello = (struct hello){};
}

static __always_inline struct socket_state *state_of_caller(struct bpf_sock_addr *ctx)
{
	struct socket_state *state = bpf_sk_storage_get(&sockets, ctx->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (state)
		state->netns = bpf_get_netns_cookie(ctx);
	return state;
}

static __always_inline int on_connect(struct bpf_sock_addr *ctx, struct endpoint *to)
{
	struct socket_state *state = state_of_caller(ctx);
	bool tcp = ctx->type == SOCK_STREAM;

	if (!state)
		return fail_with(ENOMEM);
	identify(&state->who);
	if (tcp)
		start_over(state);
	if (to->port == DNS_PORT && (tcp || ctx->protocol == IPPROTO_UDP))
		return low_bit(redirect(ctx, state, to));
	if (!tcp)
		return PASS;
	if (is_unspecified(&to->addr))
		to->addr = loopback_like(&to->addr);
	int result = low_bit(judge_connect(ctx, state, to));

	if (state->device_deferred && result == PASS && state->role != ROLE_REDIRECTED)
		bind_deferred_device(ctx, ctx->sk);
	return result;
}

// A socket that asks for a port is a server's, and which ports are free depends on its device.
static __always_inline int on_bind(struct bpf_sock_addr *ctx, const struct endpoint *at)
{
	if (at->port)
		bind_deferred_device(ctx, ctx->sk);
	return PASS;
}

static __always_inline int on_sendmsg(struct bpf_sock_addr *ctx, struct endpoint *to)
{
	return to->port == DNS_PORT ? low_bit(redirect(ctx, state_of_caller(ctx), to)) : PASS;
}

// Shows the program the address that it asked for, where the kernel would show the daemon's.
static __always_inline int undo_redirect(struct bpf_sock_addr *ctx, struct endpoint *peer)
{
	struct socket_state *state =
	    is_loopback(&peer->addr) ? bpf_sk_storage_get(&sockets, ctx->sk, NULL, 0) : NULL;

	if (state && state->daemon_port && state->daemon_port == peer->port)
		*peer = state->original;
	return PASS;
}

// The context is volatile because the verifier wants each field reached from its start.
static __always_inline struct endpoint read_address(const volatile struct bpf_sock_addr *ctx, int family)
{
	if (family == 4)
		return (struct endpoint){from_ipv4(ctx->user_ip4), bpf_ntohs((__u16)ctx->user_port)};
	return (struct endpoint){{{ctx->user_ip6[0], ctx->user_ip6[1], ctx->user_ip6[2], ctx->user_ip6[3]}},
	                         bpf_ntohs((__u16)ctx->user_port)};
}

static __always_inline void write_address(volatile struct bpf_sock_addr *ctx, int family,
                                          const struct endpoint *at)
{
	ctx->user_port = bpf_htons(at->port);
	if (family == 4) {
		ctx->user_ip4 = at->addr.words[3];
		return;
	}
	ctx->user_ip6[0] = at->addr.words[0];
	ctx->user_ip6[1] = at->addr.words[1];
	ctx->user_ip6[2] = at->addr.words[2];
	ctx->user_ip6[3] = at->addr.words[3];
}

// Defines a hook for one family. work gets the call's address, and may change it.
#define FAMILY_HOOK(name, family, work)                                                                      \
	SEC("cgroup/" #name #family)                                                                         \
	int name##family(struct bpf_sock_addr *ctx)                                                          \
	{                                                                                                    \
		struct endpoint at = read_address(ctx, family);                                              \
		int result = work(ctx, &at);                                                                 \
		write_address(ctx, family, &at);                                                             \
		return result;                                                                               \
	}
#define ADDRESS_HOOK(name, work) FAMILY_HOOK(name, 4, work) FAMILY_HOOK(name, 6, work)

ADDRESS_HOOK(bind, on_bind)
ADDRESS_HOOK(connect, on_connect)
ADDRESS_HOOK(sendmsg, on_sendmsg)
ADDRESS_HOOK(recvmsg, undo_redirect)
ADDRESS_HOOK(getpeername, undo_redirect)
