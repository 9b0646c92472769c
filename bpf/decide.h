// The order of decision, on the tables that package policy produced.
#pragma once

#include "maps.h"

struct question {
	struct endpoint peer;
	__u16 local_port; // of an inbound connection
	__u8 transport;
	__u8 own, inbound;
	__u8 shown;
	__u8 underway; // past connect: it can no longer be redirected, and outlives its grant
	__u8 unused;

	__u32 generation;
	__u64 named_set; // granted to the name that was shown

	__u64 until; // when the answer must be asked for again
	__u8 verdict, reason, route;
	__u8 padding[5];
};

enum tier {
	TIER_PUBLIC,
	TIER_PRIVATE,
	TIER_FLOOR,
};

// Bounds a chain of rules: each is wider than the last.
#define MAX_NESTED_RULES 129
#define KEY_BITS(type) (8 * (sizeof(type) - sizeof(__u32)))

static __always_inline bool passes(const struct question *q)
{
	return q->verdict == VERDICT_ALLOW || q->verdict == VERDICT_AUDIT;
}

VERIFIED_ONCE int tier_of(const struct address *addr)
{
	if (!addr || in_floor(addr))
		return TIER_FLOOR;
	return in_private_tier(addr) ? TIER_PRIVATE : TIER_PUBLIC;
}

// Merges into access what a set says about one port.
VERIFIED_ONCE int add_set(struct access *access, __u64 set, __u32 transport, __u32 port)
{
	struct port_key key = {KEY_BITS(key), {set, set >> 32}, transport, bpf_htons(port)};
	struct access *found = set ? bpf_map_lookup_elem(&ports, &key) : NULL;

	if (!found || !access)
		return 0;
	access->exempt = max(access->exempt, found->exempt);
	access->any = max(access->any, found->any);
	access->tls = max(access->tls, found->tls);
	access->plain = max(access->plain, found->plain);
	access->http = max(access->http, found->http);
	access->deny |= found->deny;
	access->proxy |= found->proxy;
	return 0;
}

struct rule_walk {
	struct rule_key key;
	struct access *access;
	const struct question *q;
};

static long add_next_rule(__u32 step __attribute__((unused)), struct rule_walk *walk)
{
	struct rule *rule = bpf_map_lookup_elem(&address_rules, &walk->key);

	if (!rule)
		return 1;
	add_set(walk->access, rule->set, walk->q->transport, walk->q->peer.port);
	walk->key.prefix_length = rule->parent_length;
	return rule->parent_length ? 0 : 1;
}

// Merges into access every address rule that holds addr.
VERIFIED_ONCE int add_address_rules(struct access *access, const struct question *q,
                                    const struct address *addr, __u32 table)
{
	if (!access || !q || !addr)
		return 0;
	struct rule_walk walk = {{KEY_BITS(walk.key), table, is_ipv4(addr), *addr}, access, q};

	bpf_loop(MAX_NESTED_RULES, add_next_rule, &walk, 0);
	return 0;
}

struct embedded {
	__be32 words[2];
};

// What is known of a destination before the steps are tried.
struct facts {
	struct access access;
	__u64 now;
	__u64 inner_exempt; // until when the private addresses that it embeds are exempt
	__u32 tier;
};

// Adds the grants. Sockets that never showed their first bytes get nothing from names.
VERIFIED_ONCE int add_names(struct facts *facts, struct question *q)
{
	if (!facts || !q || q->shown == SHOWN_MISSED)
		return 0;
	struct address addr = q->peer.addr;
	struct grant *shared = bpf_map_lookup_elem(&shared_grants, &addr);

	if (!shared || (!q->underway && shared->until <= facts->now))
		return 0;
	add_set(&facts->access, shared->set, q->transport, q->peer.port);
	if (q->transport != PROTO_TCP)
		q->until = shared->until;
	return 0;
}

// Applies the floor, the deny rules and the private tier to an IPv4 address inside the peer's.
VERIFIED_ONCE int add_embedded(struct facts *facts, const struct question *q, __be32 embedded, __u32 table)
{
	if (!facts || !q)
		return 0;
	struct address inner = from_ipv4(embedded);
	struct access access = {.exempt = facts->access.exempt};
	int tier = tier_of(&inner);

	add_address_rules(&access, q, &inner, table);
	facts->access.deny |= access.deny;
	if (tier == TIER_FLOOR)
		facts->tier = TIER_FLOOR;
	if (tier == TIER_PRIVATE)
		facts->inner_exempt = min(facts->inner_exempt, access.exempt);
	return 0;
}

VERIFIED_ONCE int count_embedded(const struct address *addr, struct embedded *found)
{
	return !addr || !found || is_loopback(addr) || is_unspecified(addr)
	           ? 0
	           : find_embedded(addr, found->words);
}

static __always_inline int answer(struct question *q, enum verdict verdict, enum reason reason)
{
	q->verdict = verdict;
	q->reason = reason;
	return 0;
}

static __always_inline int allow_until(struct question *q, enum reason reason, __u64 until)
{
	q->until = min(q->until, until);
	return answer(q, VERDICT_ALLOW, reason);
}

static __always_inline int refuse_unless_auditing(struct question *q, __u8 mode, enum reason reason)
{
	return answer(q, mode == MODE_AUDIT ? VERDICT_AUDIT : VERDICT_DENY, reason);
}

// Steps 4 and 5, with the name check.
VERIFIED_ONCE int decide_public(struct question *q, const struct facts *facts, __u32 mode)
{
	if (!q || !facts)
		return 0;
	const struct access *access = &facts->access;
	struct access named = {};
	__u64 now = facts->now, direct = 0;

	if (access->any > now)
		return allow_until(q, REASON_ALLOW, access->any);
	if (!q->underway && access->http > now && access->plain <= now) {
		q->route = ROUTE_RELAY;
		return answer(q, VERDICT_ALLOW, REASON_ALLOW);
	}
	switch (q->shown) {
	case SHOWN_NOTHING:
		direct = max(access->tls, access->plain);
		break;
	case SHOWN_NAME:
		add_set(&named, q->named_set, q->transport, q->peer.port);
		direct = named.tls;
		break;
	case SHOWN_PLAIN:
		direct = access->plain;
		break;
	}
	if (direct > now)
		return allow_until(q, REASON_ALLOW, direct);
	if (mode == MODE_OFF)
		return answer(q, VERDICT_ALLOW, REASON_UNLISTED);
	if (access->tls > now || access->http > now)
		return refuse_unless_auditing(q, mode, REASON_NAME);
	if (mode == MODE_WATCH)
		return answer(q, VERDICT_ASK, REASON_UNLISTED);
	return refuse_unless_auditing(q, mode, REASON_UNLISTED);
}

// Steps 2 to 5.
VERIFIED_ONCE int decide_by_rules(struct question *q, const struct facts *facts,
                                  const struct settings *settings)
{
	if (!q || !facts || !settings)
		return 0;
	if (facts->access.deny)
		return answer(q, VERDICT_DENY, REASON_DENY);
	if (q->inbound) {
		struct access listen = {};

		add_set(&listen, settings->listen_set, q->transport, q->local_port);
		if (q->own || listen.any)
			return answer(q, VERDICT_ALLOW, q->own ? REASON_OWN : REASON_ALLOW);
	} else if (facts->access.proxy) {
		if (q->underway) // it went round the relay
			return refuse_unless_auditing(q, settings->mode, REASON_NAME);
		return answer(q, VERDICT_ALLOW, REASON_ALLOW);
	}
	if (!settings->lenient) {
		if (facts->inner_exempt <= facts->now)
			return refuse_unless_auditing(q, settings->mode, REASON_PRIVATE);
		q->until = min(q->until, facts->inner_exempt);
	}
	if (q->own)
		return answer(q, VERDICT_ALLOW, REASON_OWN);
	if (facts->tier != TIER_PRIVATE)
		return decide_public(q, facts, settings->mode);
	if (facts->access.exempt > facts->now)
		return allow_until(q, REASON_EXEMPT, facts->access.exempt);
	if (settings->lenient)
		return answer(q, VERDICT_ALLOW, REASON_NOT_STRICT);
	return refuse_unless_auditing(q, settings->mode, REASON_PRIVATE);
}

// Fills in the answer to q.
VERIFIED_ONCE int decide(struct question *q)
{
	struct switches *switches = current_switches();

	if (!q || !switches)
		return 0;
	q->generation = switches->generation;
	q->until = FOREVER;
	q->route = ROUTE_DIRECT;
	answer(q, VERDICT_DENY, REASON_FLOOR);

	struct settings *settings = settings_of(q->generation);
	struct facts facts = {
	    .now = bpf_ktime_get_boot_ns(), .inner_exempt = FOREVER, .tier = tier_of(&q->peer.addr)};

	if (!settings)
		return 0;
	add_names(&facts, q);
	struct embedded embedded = {};
	int count = is_ipv4(&q->peer.addr) ? 0 : count_embedded(&q->peer.addr, &embedded);

	for (int i = 0; i < 2 && i < count; i++)
		add_embedded(&facts, q, i ? embedded.words[1] : embedded.words[0], settings->table);
	if (facts.tier == TIER_FLOOR)
		return 0;
	if (settings->has_rules)
		add_address_rules(&facts.access, q, &q->peer.addr, settings->table);
	if (facts.access.proxy)
		q->route = ROUTE_PROXY;

	// The rules come first even in a pause, so that what they allow is not cut when it ends.
	decide_by_rules(q, &facts, settings);
	if (q->verdict == VERDICT_ALLOW)
		return 0;
	if (settings->pause_until > facts.now)
		return allow_until(q, REASON_PAUSED, settings->pause_until);
	if (q->inbound && q->reason != REASON_DENY)
		return refuse_unless_auditing(q, settings->mode, REASON_INBOUND);
	return 0;
}

// Decides on an open TCP connection, whose peer and local port are in q.
// state must point straight into its map: the name is too large to copy, and is used as a key.
static __always_inline int decide_connection(struct question *q, struct socket_state *state)
{
	q->transport = PROTO_TCP;
	q->underway = true;
	q->own = state->own;
	q->inbound = state->role == ROLE_INBOUND;
	q->shown = state->shown;
	if (state->shown == SHOWN_NAME) {
		state->named.addr = q->peer.addr;
		struct grant *grant = bpf_map_lookup_elem(&grants, &state->named);

		q->named_set = grant ? grant->set : 0;
	}
	return decide(q);
}
