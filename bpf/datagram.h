// Judges every packet that is not from a TCP socket: UDP, ICMP and raw.
#pragma once

#include "stream.h"
#include "traffic.h"

// Threads send on one UDP socket with no lock, so the peer that it remembers is written only once.
enum peer_claim {
	PEER_UNSET,
	PEER_BEING_SET,
	PEER_SET,
};

static __always_inline bool remembers(const struct socket_state *state, const struct endpoint *peer)
{
	return *(volatile __u32 *)&state->peer_claim == PEER_SET && same_endpoint(&state->peer, peer);
}

static __always_inline void remember(struct socket_state *state, const struct question *q)
{
	if (__sync_val_compare_and_swap(&state->peer_claim, PEER_UNSET, PEER_BEING_SET) == PEER_UNSET) {
		state->peer = q->peer;
		__sync_lock_test_and_set(&state->peer_claim, PEER_SET);
		count(COUNTER_ALLOWED);
	}
	if (remembers(state, &q->peer)) {
		state->until = q->until;
		state->generation = q->generation;
	}
}

// Beside an enum role: the socket and the peer had not spoken before.
#define NEW_EXCHANGE -1

// Returns the socket's role towards a peer. If it has none yet, it takes this one.
VERIFIED_ONCE int open_exchange(struct __sk_buff *skb, const struct endpoint *peer, __u32 role)
{
	if (!peer)
		return NEW_EXCHANGE;
	struct exchange_key key = {bpf_get_socket_cookie(skb), *peer, 0};
	__u32 *known = bpf_map_lookup_elem(&exchanges, &key);

	if (known)
		return *known;
	bpf_map_update_elem(&exchanges, &key, &role, BPF_NOEXIST);
	return NEW_EXCHANGE;
}

#define UDP_HEADER_SIZE 8

static __always_inline __u32 udp_payload(const struct __sk_buff *skb, const struct packet *packet)
{
	return skb->len - packet->header_size - UDP_HEADER_SIZE;
}

// Makes q the question about a reply, and returns true, if the peer spoke first.
VERIFIED_ONCE int turn_to_reply(struct __sk_buff *skb, const struct socket_state *state, struct question *q)
{
	if (!state || !q)
		return false;
	struct exchange_key key = {bpf_get_socket_cookie(skb), q->peer, 0};
	__u32 *role = bpf_map_lookup_elem(&exchanges, &key);

	if (!role || *role != ROLE_INBOUND)
		return false;
	q->inbound = true;
	q->own = is_from_this_machine(skb, state, &q->peer.addr);
	return true;
}

VERIFIED_ONCE int judge_udp(struct __sk_buff *skb, struct socket_state *state, const struct packet *packet)
{
	struct settings *settings = current_settings();

	if (!state || !packet || !settings)
		return REFUSE;
	struct question q = {.peer = packet->to,
	                     .local_port = packet->from.port,
	                     .transport = PROTO_UDP,
	                     .shown = SHOWN_NOTHING};
	int recipient = find_recipient(skb, state, packet);
	bool local = stays_here(skb, state, &q.peer.addr);

	// The tag tells the daemon's socket filter, and ingress, that the sender is inside the guard,
	// whatever source port it has borrowed.
	if (is_on_lo(skb))
		skb->priority = settings->tag;
	if (recipient == LISTENER_DAEMON)
		return record_client(state, &packet->from, PROTO_UDP, 0);
	// A lookup goes to the daemon or nowhere, whoever may have taken its port.
	if (state->daemon_port == q.peer.port && state->daemon_port && is_loopback(&q.peer.addr))
		return REFUSE;
	// At an address of another device, the lookup misses a service that is bound to that device.
	bool is_certain = recipient == LISTENER_OWN || is_loopback(&q.peer.addr);

	q.own = local && is_certain && recipient <= LISTENER_SHARED;
	decide(&q);
	if (recipient == LISTENER_OTHER_DAEMON)
		answer(&q, VERDICT_DENY, REASON_PRIVATE);
	else if (q.peer.port == DNS_PORT && q.reason != REASON_FLOOR) // it went round the redirect
		answer(&q, VERDICT_DENY, REASON_PROTOCOL);
	else if (q.verdict != VERDICT_ALLOW && turn_to_reply(skb, state, &q))
		decide(&q);
	if (q.verdict != VERDICT_ALLOW || !remembers(state, &q.peer))
		report(&q, state, PROTO_UDP);
	if (!passes(&q))
		return REFUSE;
	if (!q.own) {
		bool first = open_exchange(skb, &q.peer, ROLE_OUTBOUND) == NEW_EXCHANGE;

		count_datagram(state, &q.peer, PROTO_UDP, first ? DATAGRAM_FIRST_SENT : DATAGRAM_SENT,
		               udp_payload(skb, packet));
	}
	if (!is_on_loopback(skb, state))
		remember(state, &q);
	return PASS;
}

// Protocols without ports, raw sockets, and packets with options or a borrowed source.
VERIFIED_ONCE int judge_other(struct __sk_buff *skb, struct socket_state *state, const struct packet *packet)
{
	if (!state || !packet)
		return REFUSE;
	bool icmp = packet->protocol == IPPROTO_ICMP || packet->protocol == IPPROTO_ICMPV6;
	struct question q = {
	    .peer.addr = packet->to.addr,
	    .transport = PROTO_OTHER,
	    .own = icmp && stays_here(skb, state, &packet->to.addr),
	    .shown = SHOWN_NOTHING,
	};

	decide(&q);
	if ((packet->has_options || is_borrowed(skb, state->netns, &packet->from.addr)) &&
	    q.reason != REASON_FLOOR)
		answer(&q, VERDICT_DENY, REASON_PROTOCOL);
	report(&q, state, icmp ? PROTO_ICMP : PROTO_OTHER);
	if (!passes(&q))
		return REFUSE;
	if (!q.own)
		count_datagram(state, &q.peer, icmp ? PROTO_ICMP : PROTO_OTHER, DATAGRAM_SENT,
		               skb->len - packet->header_size);
	return PASS;
}

static __always_inline int judge_datagram(struct __sk_buff *skb, struct socket_state *state,
                                          __u32 socket_type)
{
	struct packet packet = {};

	if (!state || !read_packet(skb, &packet))
		return REFUSE;
	if (packet.protocol != IPPROTO_UDP || socket_type == SOCK_RAW || packet.has_options ||
	    (!is_ipv4(&packet.from.addr) && is_borrowed(skb, state->netns, &packet.from.addr)))
		return judge_other(skb, state, &packet);
	if (!remembers(state, &packet.to) || !is_current(state))
		return judge_udp(skb, state, &packet);
	count_datagram(state, &packet.to, PROTO_UDP, DATAGRAM_SENT, udp_payload(skb, &packet));
	return PASS;
}
