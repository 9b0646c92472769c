// Gathers what the tables say of a destination, for decide.h to weigh.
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
