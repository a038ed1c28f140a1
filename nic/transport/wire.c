// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/wire.h"

#include <endian.h>

#include "nic/transport/crc32c.h"

/* Version 1 had a fixed header, whose CRC came after this many bytes. */
#define VERSION_1_HEADER 36

static void put_crc(uint8_t *at, uint32_t crc)
{
	memcpy(at, &(__le32){ htole32(crc) }, WIRE_CRC_SIZE);
}

static uint32_t get_crc(const uint8_t *at)
{
	__le32 crc;

	memcpy(&crc, at, sizeof(crc));
	return le32toh(crc);
}

static bool crc_follows(const uint8_t *bytes, size_t length)
{
	return get_crc(bytes + length) == braid_crc32c(bytes, length);
}

size_t wire_finalize(struct packet_header *header, uint8_t *bytes, size_t payload_length,
		     uint32_t payload_crc)
{
	size_t header_length = le16toh(header->header_length);
	size_t payload = header_length + WIRE_CRC_SIZE;
	size_t length = payload + (payload_length ? payload_length + WIRE_CRC_SIZE : 0);

	header->version = BRAID_WIRE_VERSION;
	header->length = htole16((uint16_t)length);
	memcpy(bytes, header, sizeof(*header));
	put_crc(bytes + header_length, braid_crc32c(bytes, header_length));
	if (payload_length)
		put_crc(bytes + payload + payload_length, payload_crc);
	return length;
}

static enum wire_check verify_plaintext(const uint8_t *bytes, size_t length,
					struct wire_packet *packet)
{
	size_t header_length = le16toh(packet->header.header_length);
	size_t sent = le16toh(packet->header.length), payload = header_length + WIRE_CRC_SIZE;

	if (payload > length || length > sent || !crc_follows(bytes, header_length))
		return WIRE_CORRUPT;
	packet->payload = (struct wire_reader){ bytes + payload, 0 };
	if (sent == payload)
		return WIRE_INTACT;
	if (sent <= payload + WIRE_CRC_SIZE)
		return WIRE_CORRUPT;
	packet->payload.left = sent - payload - WIRE_CRC_SIZE;
	if (length < sent) {
		packet->payload.at = NULL;
		return WIRE_TRIMMED;
	}
	return WIRE_UNCHECKED;
}

bool wire_payload_has_crc(const struct wire_reader *payload, uint32_t crc)
{
	return get_crc(payload->at + payload->left) == crc;
}

bool wire_payload_is_intact(const struct wire_reader *payload)
{
	return crc_follows(payload->at, payload->left);
}

static bool is_version_1(const uint8_t *bytes, size_t length)
{
	return bytes[0] == 1 && length >= VERSION_1_HEADER + WIRE_CRC_SIZE &&
	       crc_follows(bytes, VERSION_1_HEADER);
}

enum wire_check wire_verify(const uint8_t *bytes, size_t length, struct wire_packet *packet)
{
	struct packet_header *header = &packet->header;
	size_t header_length, body;

	if (length < sizeof(*header))
		return WIRE_CORRUPT;
	memcpy(header, bytes, sizeof(*header));
	if (unlikely(header->version != BRAID_WIRE_VERSION))
		return is_version_1(bytes, length) ? WIRE_VERSION_1 : WIRE_CORRUPT;
	header_length = le16toh(header->header_length);
	body = wire_body_offset(header->flags & WIRE_ENCRYPTED);
	if (header_length < body || header_length > length)
		return WIRE_CORRUPT;
	packet->body = (struct wire_reader){ bytes + body, header_length - body };
	if (!(header->flags & WIRE_ENCRYPTED))
		return verify_plaintext(bytes, length, packet);

	/* Nothing in a trimmed packet can be authenticated, so it counts as corrupt. */
	if (le16toh(header->length) != length || header_length + WIRE_TAG_SIZE > length)
		return WIRE_CORRUPT;
	packet->payload = (struct wire_reader){ bytes + header_length,
						length - header_length - WIRE_TAG_SIZE };
	return WIRE_SEALED;
}

bool wire_pull_options(struct wire_packet *packet, uint8_t *unknown)
{
	struct wire_reader options;
	__le16 length;

	*unknown = 0;
	if (likely(!(packet->header.flags & WIRE_HAS_OPTIONS)))
		return true;
	if (!wire_read(&packet->body, &length, sizeof(length)))
		return false;
	options = (struct wire_reader){ packet->body.at, le16toh(length) };
	if (!wire_pull(&packet->body, options.left))
		return false;
	while (options.left) {
		struct wire_option option;

		if (!wire_read(&options, &option, sizeof(option)) ||
		    !wire_pull(&options, option.length))
			return false;
		if (option.kind & WIRE_OPTION_REQUIRED)
			*unknown = option.kind;
	}
	return true;
}

static uint8_t *put_varint(uint8_t *at, uint64_t value)
{
	for (; value > 0x7f; value >>= 7)
		*at++ = (uint8_t)(value | 0x80);
	*at++ = (uint8_t)value;
	return at;
}

static bool pull_varint(struct wire_reader *reader, uint64_t *value)
{
	*value = 0;
	for (unsigned int shift = 0; shift < 64 && reader->left; shift += 7) {
		uint8_t byte = *reader->at++;

		reader->left--;
		*value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return true;
	}
	return false;
}

static uint8_t operation_flags(const struct braid_operation *operation)
{
	return (operation->address | operation->key ? WIRE_HAS_TARGET : 0) |
	       (operation->argument[0] | operation->argument[1] ? WIRE_HAS_ARGUMENTS : 0);
}

uint8_t *wire_put_frame(uint8_t *at, const struct braid_operation *operation,
			const struct wire_frame *frame)
{
	uint8_t flags = frame->flags |
			(frame->flags & WIRE_ADMITTED ? 0 : operation_flags(operation));

	*at++ = operation->type;
	*at++ = flags;
	at = put_varint(at, frame->context);
	if (flags & WIRE_DEFINES_CONTEXT)
		at = mempcpy(at, frame->definition, sizeof(*frame->definition));
	if (flags & WIRE_FRAGMENT) {
		at = put_varint(at, frame->psn - frame->first_psn);
		at = put_varint(at, frame->slot);
		at = put_varint(at, frame->offset);
		if (!(flags & WIRE_ADMITTED))
			at = put_varint(at, operation->total);
	}
	if (flags & WIRE_HAS_TARGET) {
		at = put_varint(at, operation->address);
		at = mempcpy(at, &(__le64){ htole64(operation->key) }, sizeof(__le64));
	}
	if (flags & WIRE_HAS_ARGUMENTS) {
		at = put_varint(at, operation->argument[0]);
		at = put_varint(at, operation->argument[1]);
	}
	if (flags & WIRE_ORDERED)
		at = put_varint(at, frame->after_psn ? frame->first_psn - frame->after_psn : 0);
	return at;
}

static bool pull_context(struct wire_reader *body, struct wire_frame *frame)
{
	uint64_t context;

	if (!pull_varint(body, &context) || context >= WIRE_CONTEXTS)
		return false;
	frame->context = (uint16_t)context;
	if (!(frame->flags & WIRE_DEFINES_CONTEXT))
		return true;
	frame->definition = (const void *)wire_pull(body, sizeof(*frame->definition));
	return frame->definition;
}

static bool pull_fragment(struct wire_reader *body, struct braid_operation *operation,
			  struct wire_frame *frame)
{
	uint64_t distance, slot;

	if (!pull_varint(body, &distance) || distance >= frame->psn || !pull_varint(body, &slot) ||
	    slot >= WIRE_SLOTS || !pull_varint(body, &frame->offset))
		return false;
	frame->first_psn -= distance;
	frame->slot = (uint16_t)slot;
	return frame->flags & WIRE_ADMITTED || pull_varint(body, &operation->total);
}

static bool pull_target(struct wire_reader *body, struct braid_operation *operation)
{
	__le64 key;

	if (!pull_varint(body, &operation->address) || !wire_read(body, &key, sizeof(key)))
		return false;
	operation->key = le64toh(key);
	return true;
}

static bool pull_order(struct wire_reader *body, struct wire_frame *frame)
{
	uint64_t distance;

	if (!pull_varint(body, &distance) || distance >= frame->first_psn)
		return false;
	frame->after_psn = distance ? frame->first_psn - distance : 0;
	return true;
}

static bool pull_payload(struct wire_packet *packet, struct wire_frame *frame,
			 const uint8_t **payload)
{
	__le16 length = htole16((uint16_t)packet->payload.left);

	if (packet->body.left && !wire_read(&packet->body, &length, sizeof(length)))
		return false;
	frame->length = le16toh(length);
	if (frame->length > packet->payload.left)
		return false;
	*payload = packet->payload.at;
	if (packet->payload.at)
		packet->payload.at += frame->length;
	packet->payload.left -= frame->length;
	return true;
}

bool wire_pull_frame(struct wire_packet *packet, uint64_t psn, struct braid_operation *operation,
		     struct wire_frame *frame, const uint8_t **payload)
{
	struct wire_reader *body = &packet->body;
	const uint8_t *start = wire_pull(body, 2);
	uint8_t flags;

	if (!start)
		return false;
	flags = start[1];
	*operation = (struct braid_operation){ .type = start[0] };
	*frame = (struct wire_frame){ .psn = psn, .first_psn = psn, .flags = flags };
	if (!pull_context(body, frame) ||
	    (flags & WIRE_FRAGMENT && !pull_fragment(body, operation, frame)) ||
	    (flags & WIRE_HAS_TARGET && !pull_target(body, operation)) ||
	    (flags & WIRE_HAS_ARGUMENTS && (!pull_varint(body, &operation->argument[0]) ||
					    !pull_varint(body, &operation->argument[1]))) ||
	    (flags & WIRE_ORDERED && !pull_order(body, frame)) ||
	    !pull_payload(packet, frame, payload))
		return false;
	if (flags & WIRE_ADMITTED)
		return flags & WIRE_FRAGMENT;
	if (!(flags & WIRE_FRAGMENT))
		operation->total = frame->length;
	return range_fits(frame->offset, frame->length, operation->total);
}
