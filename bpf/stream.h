// Judges a TCP socket's packets until it is admitted, and again when its verdict has run out.
#pragma once

#include "hello.h"
#include "local.h"
#include "names.h"
#include "packet.h"
#include "report.h"

// A socket's own ends. Packets reach the hook after NAT and IPsec, which change theirs.
struct ends {
	struct endpoint local, peer;
	__u32 bound_device;
	__u32 ipv4_socket;
};

static __always_inline void read_ends(const struct bpf_sock *sk, struct ends *ends)
{
	ends->ipv4_socket = sk->family == AF_INET;
	ends->bound_device = sk->bound_dev_if;
	ends->local.port = sk->src_port;
	ends->peer.port = bpf_ntohs(sk->dst_port);
	if (ends->ipv4_socket) {
		ends->local.addr = from_ipv4(sk->src_ip4);
		ends->peer.addr = from_ipv4(sk->dst_ip4);
		// Keeps the compiler from merging the branches' loads, which the verifier refuses.
		barrier();
		return;
	}
	ends->local.addr = (struct address){{sk->src_ip6[0], sk->src_ip6[1], sk->src_ip6[2], sk->src_ip6[3]}};
	ends->peer.addr = (struct address){{sk->dst_ip6[0], sk->dst_ip6[1], sk->dst_ip6[2], sk->dst_ip6[3]}};
}

// Lets the daemon find out who is behind a flow that was redirected to it.
VERIFIED_ONCE int record_client(const struct socket_state *state, const struct endpoint *source,
                                __u32 transport, __u32 mark)
{
	if (!state || !source)
		return REFUSE;
	struct client_key key = {state->netns, *source, transport};
	struct client client = {state->who, state->original, state->route,
	                        transport == PROTO_TCP ? state->device : 0, mark};
	struct client *known = bpf_map_lookup_elem(&clients, &key);

	if (known && transport == PROTO_UDP && known->who.pid == client.who.pid)
		return PASS;
	return bpf_map_update_elem(&clients, &key, &client, BPF_ANY) ? REFUSE : PASS;
}

// Reports a verdict other than allow. Unless it is audit, the socket stays refused until it connects again.
VERIFIED_ONCE int reject(struct __sk_buff *skb, struct socket_state *state, const struct question *q,
                         const struct ends *ends)
{
	if (!state || !q || !ends)
		return REFUSE;
	bool spoke_tls = state->shown == SHOWN_NAME || state->shown == SHOWN_UNREADABLE;
	struct event event = {
	    .kind = passes(q) ? EVENT_VERDICT : EVENT_CUT,
	    .proto = spoke_tls ? PROTO_TLS : PROTO_TCP,
	    .socket = bpf_get_socket_cookie(skb),
	    .bound_device = ends->bound_device,
	    .ipv4_socket = ends->ipv4_socket,
	    .name_length = state->hello.has_name ? state->named.name_length : 0,
	};

	describe(&event, q, state);
	event.local = ends->local;
	event.peer = ends->peer;
	submit(&event, (struct name *)state->named.name);
	if (passes(q))
		return PASS;
	state->phase = PHASE_REFUSED;
	return REFUSE;
}

static __always_inline int cut(struct __sk_buff *skb, struct socket_state *state, const struct ends *ends,
                               enum reason reason)
{
	struct question q = {.peer = ends->peer, .reason = reason};

	return reject(skb, state, &q, ends);
}

// Whether a connection's first bytes would fail the name check even with a rule for its host.
static __always_inline bool shows_no_usable_name(const struct socket_state *state, __u32 port)
{
	if (state->shown == SHOWN_NAME)
		return !state->grant_id;
	if (state->shown == SHOWN_PLAIN)
		return port == HTTPS_PORT;
	return state->shown == SHOWN_UNREADABLE || state->shown == SHOWN_CHANGEABLE;
}

// Decides on all that is known of the socket, and remembers the answer.
VERIFIED_ONCE int judge_socket(struct __sk_buff *skb, const struct ends *ends)
{
	struct bpf_sock *sk = skb->sk;
	struct socket_state *state = sk ? bpf_sk_storage_get(&sockets, sk, NULL, 0) : NULL;

	if (!state || !ends)
		return REFUSE;
	struct question q = {.peer = ends->peer, .local_port = ends->local.port};

	if (state->role == ROLE_INBOUND)
		state->own = is_from_this_machine(skb, state, &q.peer.addr);
	decide_connection(&q, state);

	bool already_audited = state->verdict == VERDICT_AUDIT && q.verdict == VERDICT_AUDIT;

	// The event at connect could not tell that the host needs a rule with no name check.
	if (already_audited && q.reason == REASON_UNLISTED && !state->until &&
	    shows_no_usable_name(state, q.peer.port)) {
		q.reason = name_check_reason(&q);
		already_audited = false;
	}
	state->generation = q.generation;
	state->until = q.until;
	state->verdict = q.verdict;
	if (q.verdict == VERDICT_ALLOW || already_audited)
		return PASS;
	return reject(skb, state, &q, ends);
}

// Whether the packet's data lies in pages that the sender can still change, as after sendfile.
static __always_inline bool is_changeable(struct __sk_buff *skb)
{
	struct sk_buff *buffer = (struct sk_buff *)skb;

	if (!can_read_kernel)
		return false;
	struct skb_shared_info *info = (void *)BPF_CORE_READ(buffer, head) + BPF_CORE_READ(buffer, end);

	return BPF_CORE_READ(info, flags) & SKB_PAGES_SHARED;
}

// Feeds the parser what is new in a segment. It returns REFUSE for a segment that comes too early
// to be read, which TCP will send again.
static __always_inline int follow_opening(struct __sk_buff *skb, struct socket_state *state,
                                          const struct tcphdr *tcp, __u32 ip_header_size)
{
	struct hello *hello = &state->hello;
	__u32 start = ip_header_size + 4 * tcp->doff, seq = bpf_ntohl(tcp->seq) + tcp->syn;

	if (tcp->syn && !hello->started) {
		hello->started = true;
		hello->first_seq = hello->next_seq = seq;
	}
	__s32 seen = hello->next_seq - seq;

	// The receiver of urgent data drops a byte that the parser would count.
	if (!hello->started || tcp->urg) {
		distrust(state);
	} else if (start < skb->len && is_changeable(skb)) {
		state->shown = SHOWN_CHANGEABLE;
		hello->done = true;
	} else if (start < skb->len && seen < 0) {
		return REFUSE;
	} else if (seen >= 0 && start + seen < skb->len) {
		read_hello(skb, state, start + seen);
	}
	return PASS;
}

// Checks where a SYN really goes, as connect had to guess the source port and the route.
VERIFIED_ONCE int check_syn(struct __sk_buff *skb, struct socket_state *state, const struct ends *ends)
{
	struct packet packet = {};
	int recipient = LISTENER_OTHER;

	if (!state || !ends)
		return REFUSE;
	if (!is_ipv4(&ends->local.addr) && is_borrowed(skb, state->netns, &ends->local.addr))
		return cut(skb, state, ends, REASON_PROTOCOL);
	if (is_on_loopback(skb, state) && read_packet(skb, &packet))
		recipient = find_recipient(skb, state, &packet);

	if (state->role == ROLE_REDIRECTED) {
		state->needs_loopback = true;
		// A connection in TIME_WAIT hides the listener from the lookup.
		if (recipient != LISTENER_DAEMON && recipient != LISTENER_NONE)
			return cut(skb, state, ends, REASON_PRIVATE);
		return record_client(state, &packet.from, PROTO_TCP, skb->mark);
	}
	// Another guard's daemon would look names up under that guard's policy.
	if (recipient == LISTENER_DAEMON || recipient == LISTENER_OTHER_DAEMON)
		return cut(skb, state, ends, REASON_PRIVATE);
	bool moved = !same_endpoint(&state->peer, &ends->peer);

	// Only a socket that connect has judged knows where it was meant to go.
	state->rewritten = moved && state->shown != SHOWN_MISSED;
	if (moved || (state->own && recipient == LISTENER_OTHER)) {
		state->own = false;
		state->until = 0;
	}
	state->needs_loopback = state->own;
	return PASS;
}

static __always_inline bool is_being_read(const struct socket_state *state)
{
	return state->role == ROLE_OUTBOUND && state->shown != SHOWN_MISSED && !state->hello.done;
}

// Beside PASS and REFUSE: the packet passes whatever the socket's verdict is.
#define PASS_RESET 2

// Does all that needs the packet in hand, and marks the socket's verdict as run out if it has shown
// something new.
VERIFIED_ONCE int inspect_segment(struct __sk_buff *skb, struct socket_state *state, const struct ends *ends)
{
	struct tcphdr tcp = {};
	// It is 0 under IPsec, where the segment cannot be read and so shows no name.
	__u32 offset = read_tcp_header(skb, &tcp);

	if (!state || !ends)
		return REFUSE;
	// A bare reset carries nothing, and tells the server that a cut connection is over.
	if (tcp.rst && offset + 4 * tcp.doff == skb->len)
		return PASS_RESET;
	if (state->phase == PHASE_REFUSED)
		return REFUSE;
	if (has_options(skb) || (state->role == ROLE_OUTBOUND && ends->peer.port == DNS_PORT))
		return cut(skb, state, ends, REASON_PROTOCOL);
	if (tcp.syn && !tcp.ack && check_syn(skb, state, ends) != PASS)
		return REFUSE;
	if (state->needs_loopback && !is_on_loopback(skb, state))
		return cut(skb, state, ends, REASON_PRIVATE);
	if (!is_being_read(state))
		return PASS;

	__u8 shown = state->shown;

	if (!offset)
		distrust(state);
	else if (follow_opening(skb, state, &tcp, offset) != PASS)
		return REFUSE;
	if (state->shown != shown)
		state->until = 0;
	return PASS;
}

// The two steps are not nested, because a chain of calls has only 512 bytes of stack.
static __always_inline int judge_stream(struct __sk_buff *skb, struct socket_state *state,
                                        const struct ends *ends)
{
	int result = inspect_segment(skb, state, ends);

	if (result != PASS || !state)
		return result == PASS_RESET;
	// The daemon judges what a redirected socket carries.
	if (state->role != ROLE_REDIRECTED && !is_current(state) && judge_socket(skb, ends) != PASS)
		return REFUSE;
	if (!is_being_read(state))
		state->phase = PHASE_ADMITTED;
	return PASS;
}
