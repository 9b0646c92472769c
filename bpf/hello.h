// Reads the server name from a TLS ClientHello as its bytes pass, in pieces of any size.
// What it cannot read with certainty it calls unreadable.
#pragma once

#include "hello_fields.h"

// Copies up to size bytes of the name from the packet, and returns how many, or 0 on failure.
VERIFIED_ONCE int read_name(struct __sk_buff *skb, struct socket_state *state, __u64 size)
{
	__u64 last = size - 1;

	barrier_var(last); // older verifiers learn that size is not 0 only from this form
	if (!state || last >= MAX_NAME)
		return 0;
	struct grant_key *named = &state->named;

	// The verifier cannot tell that offset and size fit together, so a name that was cut is
	// finished byte by byte.
	if (named->name_length) {
		last = 0;
		if (bpf_skb_load_bytes(skb, state->hello.at, &named->name[(__u8)named->name_length], 1))
			return 0;
	} else if (bpf_skb_load_bytes(skb, state->hello.at, named->name, last + 1)) {
		return 0;
	}
	named->name_length += last + 1;
	return last + 1;
}

// A copy from the packet costs far more than the parsing, so numbers are read through a window.
#define WINDOW_SIZE 64
#define MAX_NUMBER_SIZE 4

struct reader {
	__u8 window[WINDOW_SIZE + MAX_NUMBER_SIZE];
	struct __sk_buff *skb;
	struct socket_state *state;
};

// Returns the number in the packet's next 1 to 4 bytes, or a negative one on failure.
static __always_inline __s64 peek_number(struct reader *reader, struct hello *hello, __u32 size)
{
	if (hello->at + size > hello->window_end) {
		__u64 last = min(hello->end - hello->at, WINDOW_SIZE) - 1;

		barrier_var(last);
		if (bpf_skb_load_bytes(reader->skb, hello->at, reader->window, last % WINDOW_SIZE + 1))
			return -1;
		hello->window_start = hello->at;
		hello->window_end = hello->at + last + 1;
	}
	const __u8 *bytes = reader->window + (hello->at - hello->window_start) % WINDOW_SIZE;

	return ((__u32)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3]) >> (32 - 8 * size);
}

// Takes one byte of a record's header, or as much of the next field as the record and packet hold.
static __always_inline int step_hello(struct reader *reader, struct socket_state *state)
{
	struct hello *hello = &state->hello;
	bool in_header = !hello->record_left;
	__u32 size = 1;

	if (hello->at >= hello->end)
		return STOP;
	if (!in_header) {
		__u32 at_hand = min(hello->end - hello->at, hello->record_left),
		      skipped = min(hello->skip, at_hand);

		consume(hello, skipped);
		hello->skip -= skipped;
		size = min(hello->want, at_hand - skipped);
	}
	if (size && !in_header && hello->field == FIELD_NAME) {
		size = read_name(reader->skb, state, size);
		if (!size)
			return distrust(state);
	} else if (size) {
		__s64 number = peek_number(reader, hello, size);

		if (number < 0)
			return distrust(state);
		if (in_header) {
			hello->at++;
			return take_record_header_byte(state, number);
		}
		hello->value = (__u64)hello->value << 8 * size | number;
	}
	consume(hello, size);
	hello->want -= size;
	if (!hello->want) {
		if (hello->field == FIELD_EXTENSION_HEADER && hello->value >> 16 != EXTENSION_SERVER_NAME)
			expect(hello, hello->value & 0xffff, FIELD_EXTENSION_HEADER, 4);
		else if (take_field(state) == STOP)
			return STOP;
	}
	if (hello->field == FIELD_EXTENSION_HEADER && hello->want == 4 && hello->skip == hello->left) {
		// Only the last extension's body remains.
		if (hello->left)
			return GO_ON;
		hello->done = true;
		return hello->has_name && !hello->record_left ? STOP : give_up(state);
	}
	return hello->skip + hello->want > hello->left ? give_up(state) : GO_ON;
}

static long next_hello_step(__u32 step __attribute__((unused)), struct reader *reader)
{
	return low_bit(step_hello(reader, reader->state));
}

// Reads the packet's bytes from start to its end, which must be the stream's next.
// It updates state->shown, and sets hello.done when there is nothing more to learn.
VERIFIED_ONCE int read_hello(struct __sk_buff *skb, struct socket_state *state, __u32 start)
{
	struct reader reader = {.skb = skb, .state = state};

	if (!state)
		return STOP;
	struct hello *hello = &state->hello;

	if (hello->field == FIELD_START) {
		hello->left = MAX_HELLO;
		expect(hello, 0, FIELD_MESSAGE_TYPE, 1);
	}
	hello->at = start;
	hello->end = skb->len;
	hello->window_end = 0;
	// Each step takes a byte or more.
	bpf_loop(min(hello->end - start, MAX_HELLO_STREAM), next_hello_step, &reader, 0);
	hello->next_seq += hello->at - start;
	if (hello->next_seq - hello->first_seq >= MAX_HELLO_STREAM ||
	    (!hello->done && hello->at < hello->end))
		distrust(state);
	return STOP;
}
