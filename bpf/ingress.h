// Who may reach the agent's servers. Linux 6.1 shows egress no SYN-ACK, so the SYN is judged here.
#pragma once

#include "datagram.h"

// Fills in who is calling a listener, and reports whether the segment is a SYN.
VERIFIED_ONCE int read_call(struct __sk_buff *skb, struct question *q)
{
	struct packet packet = {};
	struct tcphdr tcp = {};

	if (!q || !read_packet(skb, &packet))
		return false;
	q->peer = packet.from;
	q->local_port = packet.to.port;
	return !bpf_skb_load_bytes(skb, packet.header_size, &tcp, sizeof(tcp)) && tcp.syn;
}

VERIFIED_ONCE int judge_caller(struct __sk_buff *skb, struct socket_state *state)
{
	struct question q = {.transport = PROTO_TCP, .inbound = true};
	bool is_syn = read_call(skb, &q);

	if (!state || !q.local_port)
		return REFUSE;
	// Accepted sockets start from a copy of this, so nothing of an earlier connection may stay.
	state->phase = PHASE_OPENING;
	state->role = ROLE_INBOUND;
	state->shown = SHOWN_MISSED;
	state->until = 0;
	state->own = state->needs_loopback = state->rewritten = state->hello.has_name = false;
	state->daemon_port = 0;
	// Start as audited, so that later packets do not repeat the SYN's event.
	state->verdict = VERDICT_AUDIT;

	q.own = is_from_this_machine(skb, state, &q.peer.addr);
	decide(&q);
	if (q.verdict == VERDICT_ALLOW)
		return PASS;
	if (is_syn)
		report(&q, state, PROTO_TCP);
	return passes(&q) ? PASS : REFUSE;
}

// Every datagram is let in. Recording its sender lets egress tell a reply from a new exchange.
VERIFIED_ONCE int note_datagram(struct __sk_buff *skb, const struct socket_state *state)
{
	struct settings *settings = current_settings();
	struct packet packet = {};

	if (!state || !settings || skb->priority == settings->tag || !read_packet(skb, &packet))
		return PASS;
	// The tag does not survive the mirror, so there the sender could be the agent itself.
	if (!is_on_lo(skb) && is_on_mirror(skb, state->netns))
		return PASS;
	if ((remembers(state, &packet.from) && is_current(state)) ||
	    open_exchange(skb, &packet.from, ROLE_INBOUND) == ROLE_OUTBOUND)
		count_datagram(state, &packet.from, PROTO_UDP, DATAGRAM_RECEIVED, udp_payload(skb, &packet));
	return PASS;
}

SEC("cgroup_skb/ingress")
int ingress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	if (!sk || (sk->state != BPF_TCP_LISTEN && tcp_offset(skb)) || !(sk = bpf_sk_fullsock(sk)))
		return PASS;
	if (sk->type == SOCK_DGRAM)
		note_datagram(skb, bpf_sk_storage_get(&sockets, sk, NULL, 0));
	if (sk->state != BPF_TCP_LISTEN)
		return PASS;
	return low_bit(
	    judge_caller(skb, bpf_sk_storage_get(&sockets, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE)));
}
