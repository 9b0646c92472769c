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
	state->own = state->needs_loopback = state->hello.has_name = false;
	state->daemon_port = 0;
	state->verdict = VERDICT_AUDIT; // what audit has to say is said below

	q.own = is_from_this_machine(skb, state, &q.peer.addr);
	decide(&q);
	if (q.verdict == VERDICT_ALLOW)
		return PASS;
	if (is_syn)
		report(&q, state, PROTO_TCP);
	return passes(&q) ? PASS : REFUSE;
}

// A datagram that comes in does no harm. Noting it lets egress tell a reply from a first word.
VERIFIED_ONCE int note_datagram(struct __sk_buff *skb, const struct socket_state *state)
{
	struct settings *settings = current_settings();
	struct packet packet = {};

	if (!state || !settings || skb->priority == settings->tag || !read_packet(skb, &packet))
		return PASS;
	if (!remembers(state, &packet.from) || !is_current(state))
		open_exchange(skb, &packet.from, ROLE_INBOUND);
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
