// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/transport/wire.h"

#include <endian.h>
#include <string.h>

#include "nic/transport/crc32c.h"

#define EXTENSION_SIZE (2 * sizeof(__le64))

static __le32 header_crc(const uint8_t *packet)
{
	return htole32(braid_crc32c(packet, offsetof(struct packet_header, header_crc)));
}

static __le32 body_crc(const uint8_t *packet, size_t length)
{
	return htole32(braid_crc32c(packet + sizeof(struct packet_header),
				    length - sizeof(struct packet_header)));
}

void wire_finalize(struct packet_header *header, uint8_t *packet, size_t length)
{
	header->version = WIRE_VERSION;
	header->length = htole16((uint16_t)length);
	header->body_crc = body_crc(packet, length);
	header->header_crc = header_crc((const uint8_t *)header);
	memcpy(packet, header, sizeof(*header));
}

enum wire_check wire_verify(const uint8_t *packet, size_t length, struct packet_header *header,
			    struct wire_reader *body)
{
	if (length < sizeof(*header))
		return WIRE_CORRUPT;
	memcpy(header, packet, sizeof(*header));
	if (header->header_crc != header_crc(packet))
		return WIRE_CORRUPT;
	if (header->version != WIRE_VERSION)
		return WIRE_OTHER_VERSION;
	if (le16toh(header->length) > length)
		return WIRE_TRIMMED;
	if (le16toh(header->length) != length || header->body_crc != body_crc(packet, length))
		return WIRE_CORRUPT;
	*body = (struct wire_reader){ packet + sizeof(*header), length - sizeof(*header) };
	return WIRE_INTACT;
}

bool wire_verify_quote(const uint8_t *quote, size_t length, struct packet_header *header,
		       struct wire_reader *body)
{
	if (length < sizeof(*header))
		return false;
	memcpy(header, quote, sizeof(*header));
	*body = (struct wire_reader){ quote + sizeof(*header), length - sizeof(*header) };
	return header->header_crc == header_crc(quote) && header->version == WIRE_VERSION;
}

const uint8_t *wire_pull(struct wire_reader *reader, size_t length)
{
	const uint8_t *bytes = reader->at;

	if (length > reader->left)
		return NULL;
	reader->at += length;
	reader->left -= length;
	return bytes;
}

static uint8_t extensions(const struct braid_operation *operation)
{
	return (operation->address | operation->key ? WIRE_HAS_TARGET : 0) |
	       (operation->argument[0] | operation->argument[1] ? WIRE_HAS_ARGUMENTS : 0);
}

size_t wire_frame_overhead(const struct braid_operation *operation)
{
	uint8_t flags = extensions(operation);

	return sizeof(struct wire_frame) + (flags & WIRE_HAS_TARGET ? EXTENSION_SIZE : 0) +
	       (flags & WIRE_HAS_ARGUMENTS ? EXTENSION_SIZE : 0);
}

static uint8_t *put_extension(uint8_t *at, uint64_t first, uint64_t second)
{
	__le64 pair[2] = { htole64(first), htole64(second) };

	return mempcpy(at, pair, sizeof(pair));
}

static bool pull_extension(struct wire_reader *reader, uint64_t *first, uint64_t *second)
{
	const uint8_t *bytes = wire_pull(reader, EXTENSION_SIZE);
	__le64 pair[2];

	if (!bytes)
		return false;
	memcpy(pair, bytes, sizeof(pair));
	*first = le64toh(pair[0]);
	*second = le64toh(pair[1]);
	return true;
}

uint8_t *wire_put_frame(uint8_t *at, const struct braid_operation *operation,
			const struct wire_fragment *fragment)
{
	struct wire_frame frame = {
		.type = operation->type,
		.flags = extensions(operation),
		.length = htole16(fragment->length),
		.source_qp = htole16(operation->source_qp),
		.target_qp = htole16(operation->target_qp),
		.source_nonce = htole64(operation->source_nonce),
		.target_nonce = htole64(operation->target_nonce),
		.job_key = htole64(operation->job_key),
		.total = htole64(operation->total),
		.offset = htole64(fragment->offset),
		.first_psn = htole32(fragment->first_psn),
		.slot = htole16(fragment->slot),
	};

	at = mempcpy(at, &frame, sizeof(frame));
	if (frame.flags & WIRE_HAS_TARGET)
		at = put_extension(at, operation->address, operation->key);
	if (frame.flags & WIRE_HAS_ARGUMENTS)
		at = put_extension(at, operation->argument[0], operation->argument[1]);
	return at;
}

const uint8_t *wire_pull_frame(struct wire_reader *reader, struct braid_operation *operation,
			       struct wire_fragment *fragment)
{
	const uint8_t *bytes = wire_pull(reader, sizeof(struct wire_frame));
	struct wire_frame frame;

	if (!bytes)
		return NULL;
	memcpy(&frame, bytes, sizeof(frame));
	*operation = (struct braid_operation){
		.type = frame.type,
		.source_qp = le16toh(frame.source_qp),
		.target_qp = le16toh(frame.target_qp),
		.source_nonce = le64toh(frame.source_nonce),
		.target_nonce = le64toh(frame.target_nonce),
		.job_key = le64toh(frame.job_key),
		.total = le64toh(frame.total),
	};
	*fragment = (struct wire_fragment){
		.offset = le64toh(frame.offset),
		.first_psn = le32toh(frame.first_psn),
		.slot = le16toh(frame.slot),
		.length = le16toh(frame.length),
	};

	if (frame.flags & ~(WIRE_HAS_TARGET | WIRE_HAS_ARGUMENTS) || fragment->slot >= WIRE_SLOTS ||
	    !range_fits(fragment->offset, fragment->length, operation->total))
		return NULL;
	if (frame.flags & WIRE_HAS_TARGET &&
	    !pull_extension(reader, &operation->address, &operation->key))
		return NULL;
	if (frame.flags & WIRE_HAS_ARGUMENTS &&
	    !pull_extension(reader, &operation->argument[0], &operation->argument[1]))
		return NULL;
	return wire_pull(reader, fragment->length);
}
