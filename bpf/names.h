// Decides on an open TCP connection, by its address and by the name in its hello.
#pragma once

#include "decide.h"

// A name with no grant for the address was never looked up there, and the daemon has said nothing of
// it. The rules that deny or inspect names are therefore in address_rules too, under the FNV-1a hash
// of some text, read from its end. That text is a whole name, or ".suffix" for all the names below
// one. A collision can only refuse.
#define FNV_START 0xcbf29ce484222325ULL
#define FNV_PRIME 0x100000001b3ULL

struct name_walk {
	const struct grant_key *named;
	struct access *access;
	__u64 hash;
	__u32 table, port;
};

VERIFIED_ONCE int add_name_limit(struct access *access, __u64 hash, __u32 table, __u32 port)
{
	struct rule_key key = {
	    KEY_BITS(key), table, RULE_NAME, {{bpf_htonl(hash >> 32), bpf_htonl((__u32)hash)}}};
	struct rule *rule = bpf_map_lookup_elem(&address_rules, &key);

	return rule ? add_set(access, rule->set, PROTO_TCP, port) : 0;
}

static long hash_next_letter(__u32 step, struct name_walk *walk)
{
	__u8 at = walk->named->name_length - 1 - step, letter = walk->named->name[at];

	walk->hash = (walk->hash ^ letter) * FNV_PRIME;
	if (letter == '.' || !at)
		add_name_limit(walk->access, walk->hash, walk->table, walk->port);
	return 0;
}

// Patterns with a star in a label are spelled out, one entry a letter, from their ends and one after
// another. The last letter has the pattern's set. It is 0 for the start of the name, or a dot.
#define MAX_GLOB_STEPS (1 << 18)

struct glob_place {
	__u32 table, port;
	__u32 at, matched; // the pattern's letter in hand, and how many of the name's are used up
	__u32 after_star, matched_by_star; // the same just after the last star, if there was one
};

// The name's letter that many places before its last, or 0.
static __always_inline __u8 letter_from_end(const struct grant_key *named, __u32 places)
{
	return places < named->name_length ? named->name[(__u8)(named->name_length - 1 - places)] : 0;
}

// Takes one step, and returns 1 when every pattern has been tried.
VERIFIED_ONCE int step_glob(struct glob_place *place, const struct grant_key *named, struct access *access)
{
	if (!place || !named || !access)
		return 1;
	struct rule_key key = {KEY_BITS(key), place->table, RULE_GLOB, {{bpf_htonl(place->at)}}};
	struct rule *rule = bpf_map_lookup_elem(&address_rules, &key);

	if (!rule)
		return 1;
	bool matches = rule->letter == letter_from_end(named, place->matched);
	__u8 beyond_star = letter_from_end(named, place->matched_by_star);

	if (rule->letter == '*') {
		place->after_star = ++place->at;
		place->matched_by_star = place->matched;
	} else if (matches && !rule->set) {
		place->at++;
		place->matched++;
	} else if (!matches && place->after_star && beyond_star && beyond_star != '.') {
		place->at = place->after_star; // the star takes one more letter
		place->matched = ++place->matched_by_star;
	} else {
		add_set(access, matches ? rule->set : 0, PROTO_TCP, place->port);
		place->at = rule->next;
		place->matched = place->after_star = 0;
	}
	return 0;
}

struct glob_walk {
	struct glob_place place;
	const struct grant_key *named;
	struct access *access;
};

static long next_glob_step(__u32 step __attribute__((unused)), struct glob_walk *walk)
{
	return low_bit(step_glob(&walk->place, walk->named, walk->access));
}

// Merges into access what each such pattern that matches says. A name that takes too long is denied.
VERIFIED_ONCE int add_globs(struct access *access, const struct grant_key *named, __u32 table, __u32 port)
{
	struct glob_walk walk = {{.table = table, .port = port}, named, access};

	if (access && named && bpf_loop(MAX_GLOB_STEPS, next_glob_step, &walk, 0) == MAX_GLOB_STEPS)
		access->deny = true;
	return 0;
}

// Notes in q what the rules say of the name that was shown. granted_set is 0 if it has no grant.
VERIFIED_ONCE int weigh_name(struct question *q, const struct grant_key *named, __u64 granted_set,
                             bool has_grant)
{
	struct settings *settings = q ? settings_of(q->generation) : NULL;
	struct access access = {};

	if (!q || !named || !settings)
		return 0;
	if (has_grant) {
		add_set(&access, granted_set, PROTO_TCP, q->peer.port);
	} else if (settings->has_name_limits) {
		struct name_walk walk = {named, &access, FNV_START, settings->table, q->peer.port};

		bpf_loop((__u8)named->name_length, hash_next_letter, &walk, 0);
		add_globs(&access, named, walk.table, walk.port);
	}
	q->name_until = access.tls;
	q->name_denied = access.deny;
	q->name_inspected = access.inspect;
	return 0;
}

// Decides on an open TCP connection, whose peer and local port are in q.
// state must point straight into its map: the name is too large to copy, and is used as a key.
static __always_inline void decide_connection(struct question *q, struct socket_state *state)
{
	q->transport = PROTO_TCP;
	q->underway = true;
	q->own = state->own;
	q->inbound = state->role == ROLE_INBOUND;
	q->shown = state->shown;
	q->generation = current_generation();
	// A socket load balancer does at connect what NAT does later. So the address that the program
	// asked for decides, except that the floor and the deny rules hold for the backend as well.
	if (state->rewritten) {
		decide_in_generation(q);
		if (q->reason == REASON_FLOOR || q->reason == REASON_DENY)
			return;
		q->peer = state->peer;
	}
	struct settings *settings = settings_of(q->generation);

	state->grant_id = 0;
	if (state->shown == SHOWN_NAME && settings) {
		state->named.addr = q->peer.addr;
		struct grant *grant = bpf_map_lookup_elem(&grants, &state->named);

		state->grant_id = grant ? grant->id : 0;
		weigh_name(q, &state->named, grant ? set_in(grant, settings->grant_half) : 0,
		           state->grant_id);
	}
	decide_in_generation(q);
}
