// The order of decision, on the tables that package policy produced.
#pragma once

#include "facts.h"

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
