// What each byte and field of a ClientHello means. hello.h finds them in the packets.
#pragma once

#include "maps.h"

#define MAX_HELLO 16384
// With the records' headers. It keeps the hello below the reach of TCP's urgent pointer.
#define MAX_HELLO_STREAM 60000
#define MAX_NAME 254 // with a trailing dot

#define RECORD_FIRST_TYPE 20
#define RECORD_ALERT 21
#define RECORD_HANDSHAKE 22
#define RECORD_LAST_TYPE 23
#define TLS_MAJOR 3
// Go's servers take a first record of any major version below this.
#define LAX_MAJOR_LIMIT 16
#define CLIENT_HELLO 1
#define VERSION_AND_RANDOM 34
#define EXTENSION_SERVER_NAME 0

#define GO_ON 0
#define STOP 1

enum field {
	FIELD_START,
	FIELD_MESSAGE_TYPE,
	FIELD_MESSAGE_LENGTH,
	FIELD_SESSION_LENGTH,
	FIELD_CIPHERS_LENGTH,
	FIELD_COMPRESSION_LENGTH,
	FIELD_EXTENSIONS_LENGTH,
	FIELD_EXTENSION_HEADER,
	FIELD_NAME_LIST_LENGTH,
	FIELD_NAME_HEADER,
	FIELD_NAME,
};

// Postgres clients ask to start TLS or GSSAPI with a length and a code, 4 bytes each.
#define PREAMBLE_SIZE 8
#define POSTGRES_MAX_REQUEST 0xffff // above what any server takes
#define POSTGRES_SSL_REQUEST 80877103
#define POSTGRES_GSS_REQUEST 80877104

// Ends the reading without a name. Bytes that no server would take for TLS are plain.
static __always_inline int give_up(struct socket_state *state)
{
	state->shown = state->hello.is_tls ? SHOWN_UNREADABLE : SHOWN_PLAIN;
	state->hello.done = true;
	return STOP;
}

// Ends the reading, and refuses to call the stream plain.
static __always_inline int distrust(struct socket_state *state)
{
	state->hello.is_tls = true;
	return give_up(state);
}

static __always_inline int expect(struct hello *hello, __u32 skip, enum field field, __u32 size)
{
	hello->skip = skip;
	hello->field = field;
	hello->want = size;
	hello->value = 0;
	return GO_ON;
}

static __always_inline void consume(struct hello *hello, __u32 size)
{
	hello->at += size;
	hello->record_left -= size;
	hello->left -= size;
}

// Reads a stream that starts with a zero byte. It is plain, but if it is one of Postgres's requests
// then a hello may follow, and the reading starts again behind it.
VERIFIED_ONCE int take_preamble_byte(struct socket_state *state, __u32 byte)
{
	if (!state)
		return STOP;
	struct hello *hello = &state->hello;

	state->shown = SHOWN_PLAIN;
	hello->value = hello->value << 8 | byte;
	if (++hello->preamble_read == PREAMBLE_SIZE / 2)
		hello->record_length = hello->value;
	if (hello->preamble_read < PREAMBLE_SIZE)
		return hello->record_length > POSTGRES_MAX_REQUEST ? give_up(state) : GO_ON;
	if (hello->value != POSTGRES_SSL_REQUEST && hello->value != POSTGRES_GSS_REQUEST)
		return give_up(state);
	hello->preamble_read = hello->value = 0;
	// Servers also take a padded request, which no client sends.
	return hello->record_length == PREAMBLE_SIZE ? GO_ON : distrust(state);
}

static __always_inline int take_record_header_byte(struct socket_state *state, __u32 byte)
{
	struct hello *hello = &state->hello;

	if (hello->preamble_read || !(byte | hello->header_read | hello->is_tls))
		return take_preamble_byte(state, byte);
	switch (hello->header_read++) {
	case 0:
		hello->record_type = byte;
		return byte < RECORD_FIRST_TYPE || byte > RECORD_LAST_TYPE ? give_up(state) : GO_ON;
	case 1:
		hello->is_tls |= byte == TLS_MAJOR;
		return byte >= LAX_MAJOR_LIMIT ? give_up(state) : GO_ON;
	case 2:
		return GO_ON;
	case 3:
		hello->record_length = byte << 8;
		return GO_ON;
	}
	hello->record_length |= byte;
	hello->header_read = 0;
	// Servers pass over a warning, and would read a hello behind it.
	if (hello->record_type == RECORD_ALERT && hello->record_length == 2)
		return distrust(state);
	if (hello->record_type != RECORD_HANDSHAKE || !hello->record_length)
		return give_up(state);
	hello->record_left = hello->record_length;
	return GO_ON;
}

// Lowers the name's case, eight letters at a time, and drops a trailing dot.
static __always_inline void fold_name(struct grant_key *named)
{
	const __u64 ones = 0x0101010101010101, high_bits = ones * 0x80;
	__u64 *words = (__u64 *)named->name;
	__u8 last = named->name_length - 1;

	if (named->name[last] == '.') {
		named->name[last] = 0;
		named->name_length--;
	}
#pragma nounroll
	for (int i = 0; i < NAME_SIZE / 8 && words[i]; i++) {
		__u64 low = words[i] & ~high_bits;
		__u64 capitals =
		    ((low + ones * (0x80 - 'A')) ^ (low + ones * (0x7f - 'Z'))) & ~words[i] & high_bits;

		words[i] |= capitals >> 2;
	}
}

// Acts on a field that has been read whole, and says what comes next.
VERIFIED_ONCE int take_field(struct socket_state *state)
{
	if (!state)
		return STOP;
	struct hello *hello = &state->hello;
	__u32 value = hello->value;

	switch (hello->field) {
	case FIELD_MESSAGE_TYPE:
		if (value != CLIENT_HELLO)
			return give_up(state);
		hello->is_tls = true;
		return expect(hello, 0, FIELD_MESSAGE_LENGTH, 3);
	case FIELD_MESSAGE_LENGTH:
		hello->left = value;
		return value > MAX_HELLO ? give_up(state)
		                         : expect(hello, VERSION_AND_RANDOM, FIELD_SESSION_LENGTH, 1);
	case FIELD_SESSION_LENGTH:
		return expect(hello, value, FIELD_CIPHERS_LENGTH, 2);
	case FIELD_CIPHERS_LENGTH:
		return expect(hello, value, FIELD_COMPRESSION_LENGTH, 1);
	case FIELD_COMPRESSION_LENGTH:
		return expect(hello, value, FIELD_EXTENSIONS_LENGTH, 2);
	case FIELD_EXTENSIONS_LENGTH:
		return value != hello->left ? give_up(state) : expect(hello, 0, FIELD_EXTENSION_HEADER, 4);
	case FIELD_EXTENSION_HEADER: // the server name's; step_hello passes over the others
		// The extension must hold a list of exactly one name, and be the only one of its kind.
		hello->name_size = value - 5;
		if (hello->has_name || !hello->name_size || hello->name_size > MAX_NAME)
			return give_up(state);
		return expect(hello, 0, FIELD_NAME_LIST_LENGTH, 2);
	case FIELD_NAME_LIST_LENGTH:
		return value != hello->name_size + 3 ? give_up(state)
		                                     : expect(hello, 0, FIELD_NAME_HEADER, 3);
	case FIELD_NAME_HEADER: // the type, which is 0 for a host name, and the length
		__builtin_memset(state->named.name, 0, NAME_SIZE);
		state->named.name_length = 0;
		return value != hello->name_size ? give_up(state) : expect(hello, 0, FIELD_NAME, value);
	default:
		fold_name(&state->named);
		hello->has_name = true;
		state->shown = SHOWN_NAME;
		return expect(hello, 0, FIELD_EXTENSION_HEADER, 4);
	}
}
