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

	__u32 generation; // of the policy that is asked
	__u64 name_until; // until when the name that was shown opens this port to TLS

	__u64 until; // when the answer must be asked for again
	__u8 verdict, reason, route;
	__u8 name_denied, name_inspected; // what the rules say of the name that was shown
	__u8 padding[3];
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
	access->inspect |= found->inspect;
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
	walk->key.prefix_length = rule->next;
	return rule->next ? 0 : 1;
}

// Merges into access every address rule that holds addr.
VERIFIED_ONCE int add_address_rules(struct access *access, const struct question *q,
                                    const struct address *addr, __u32 table)
{
	if (!access || !q || !addr)
		return 0;
	struct rule_walk walk = {
	    {KEY_BITS(walk.key), table, is_ipv4(addr) ? RULE_IPV4 : RULE_IPV6, *addr}, access, q};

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

static __always_inline __u64 set_in(const struct grant *grant, __u32 half)
{
	return half ? grant->sets[1] : grant->sets[0];
}

// Adds the address's grants. One that has lapsed opens nothing new, and none opens anything to a
// socket whose first bytes were missed, but an inspected address stays inspected for both.
VERIFIED_ONCE int add_grants(struct facts *facts, struct question *q, __u32 half)
{
	if (!facts || !q)
		return 0;
	struct address addr = q->peer.addr;
	struct grant *shared = bpf_map_lookup_elem(&shared_grants, &addr);

	if (!shared)
		return 0;
	add_set(&facts->access, set_in(shared, half), q->transport, q->peer.port);
	if (q->shown == SHOWN_MISSED || (!q->underway && shared->until <= facts->now))
		facts->access = (struct access){.inspect = facts->access.inspect};
	else if (q->transport != PROTO_TCP)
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

// Why a connection's first bytes fail the name check.
static __always_inline enum reason name_check_reason(const struct question *q)
{
	return q->shown == SHOWN_CHANGEABLE ? REASON_SENDFILE : REASON_NAME;
}

// Steps 4 and 5, with the name check.
VERIFIED_ONCE int decide_public(struct question *q, const struct facts *facts, __u32 mode)
{
	if (!q || !facts)
		return 0;
	const struct access *access = &facts->access;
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
		direct = q->name_until;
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
		return refuse_unless_auditing(q, mode, name_check_reason(q));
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

// Sends a new TCP connection to an inspected port through the daemon, and refuses whatever else would
// reach that port. No mode or pause lifts this: the agent's placeholders work only through the daemon.
static __always_inline void apply_inspection(struct question *q)
{
	if (q->inbound || q->verdict == VERDICT_DENY || q->reason == REASON_OWN)
		return;
	if (q->transport != PROTO_TCP || q->underway)
		answer(q, VERDICT_DENY, REASON_PROTOCOL);
	else if (q->route != ROUTE_PROXY)
		q->route = ROUTE_INSPECT;
}

// Fills in the answer to q under the policy of q->generation.
VERIFIED_ONCE int decide_in_generation(struct question *q)
{
	if (!q)
		return 0;
	q->until = FOREVER;
	q->route = ROUTE_DIRECT;
	answer(q, VERDICT_DENY, REASON_FLOOR);

	struct settings *settings = settings_of(q->generation);
	struct facts facts = {
	    .now = bpf_ktime_get_boot_ns(), .inner_exempt = FOREVER, .tier = tier_of(&q->peer.addr)};

	if (!settings)
		return 0;
	add_grants(&facts, q, settings->grant_half);
	struct embedded embedded = {};
	int count = is_ipv4(&q->peer.addr) ? 0 : count_embedded(&q->peer.addr, &embedded);

	for (int i = 0; i < 2 && i < count; i++)
		add_embedded(&facts, q, i ? embedded.words[1] : embedded.words[0], settings->table);
	if (facts.tier == TIER_FLOOR)
		return 0;
	if (settings->has_rules)
		add_address_rules(&facts.access, q, &q->peer.addr, settings->table);
	facts.access.deny |= q->name_denied;
	if (facts.access.proxy)
		q->route = ROUTE_PROXY;

	// The rules come first even in a pause, so that what they allow is not cut when it ends.
	decide_by_rules(q, &facts, settings);
	if (q->verdict != VERDICT_ALLOW && settings->pause_until > facts.now)
		allow_until(q, REASON_PAUSED, settings->pause_until);
	else if (q->verdict != VERDICT_ALLOW && q->inbound && q->reason != REASON_DENY)
		refuse_unless_auditing(q, settings->mode, REASON_INBOUND);
	if (facts.access.inspect | q->name_inspected)
		apply_inspection(q);
	return 0;
}

// Fills in the answer to q under the policy in force.
static __always_inline void decide(struct question *q)
{
	q->generation = current_generation();
	decide_in_generation(q);
}
