// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Builds forged packets for the wire fuzzer. They use plausible flow IDs, PSNs, nonces and keys, so
 * that they get past the NIC's first checks.
 */
#include "tests/fuzz/input.h"
#include "tests/fuzz/wire_side.h"

#define MAX_ITEMS 3
#define MAX_PAYLOAD 1024
#define OTHER_FLOWS 2
#define FEW 8

static __le32 near(__le32 number)
{
	uint32_t ahead = input_rarely() ? input_length(2 * WIRE_SACK_WINDOW) : input_below(2 * FEW);

	return htole32(le32toh(number) + ahead - 1);
}

static uint8_t *put(uint8_t *at, void *object, size_t size)
{
	input_rarely_spoil(object, size);
	return mempcpy(at, object, size);
}

static __le32 una_of(const struct side *side)
{
	return htole32(le32toh(side->latest_data.psn) - le16toh(side->latest_data.una_offset));
}

static uint8_t *put_ack(uint8_t *at, const struct side *sender)
{
	struct wire_ack ack = {
		.cumulative = near(una_of(sender)),
		.pkt_num = htole32(le32toh(sender->latest.pkt_num) - input_below(FEW)),
		.psn = htole16(le32toh(sender->latest_data.psn) - input_below(FEW)),
		.ack_delay_ns = htole32(input_time()),
		.rwnd = htole32(input_word()),
		.path = input_below(2),
		.flags = input_below(2 * WIRE_ACK_NO_CONTEXT),
		.sack_words = input_below(MAX_ITEMS),
		.nak_count = input_below(MAX_ITEMS),
		.report_count = input_below(MAX_ITEMS),
	};
	const struct wire_ack original = ack;

	at = put(at, &ack, sizeof(ack));
	for (int i = 0; i < original.sack_words; i++)
		at = put(at, &(__le64){ htole64(input_word()) }, sizeof(__le64));
	for (int i = 0; i < original.nak_count; i++) {
		struct wire_nak nak = { near(una_of(sender)), htole16(input_below(FEW)),
					input_below(TRANSPORT_WRONG_KEY + 2), 0 };

		at = put(at, &nak, sizeof(nak));
	}
	for (int i = 0; i < original.report_count; i++) {
		struct wire_report report = { near(una_of(sender)), original.pkt_num,
					      htole16(input_below(FEW)),
					      WIRE_REPORT_ECN_CE + input_below(2), 0 };

		at = put(at, &report, sizeof(report));
	}
	return at;
}

static void choose_arguments(const struct side *to, struct braid_operation *operation)
{
	operation->argument[0] = input_below(FEW);
	if (operation->type == WIRE_ATOMIC) {
		operation->argument[1] = choose_atomic();
	} else if (operation->type == WIRE_READ) {
		operation->argument[1] = operation->total;
		operation->total = 0;
	} else if (operation->type == WIRE_RESPONSE) {
		operation->total = to->sends[input_below(FEW)].buffer.length;
		operation->argument[1] = input_rarely() ? input_word() : TRANSPORT_OK;
	}
}

/* Writes a frame's header, and returns the length of its payload in *length. */
static uint8_t *put_frame(uint8_t *at, const struct side *to, uint32_t psn, uint16_t *length)
{
	const struct braid_address *source = &side_opposite(to)->queue.address;
	const struct buffer *target = &input_pick(to->buffers);
	const struct wire_context context = {
		.source_nonce = source->nonce,
		.target_nonce = to->queue.address.nonce,
		.job_key = htole64(JOB_KEY),
		.source_qp = source->qp,
		.target_qp = to->queue.address.qp,
		.max_packet = source->max_packet,
		.timeout_s = htole16(QP_TIMEOUT / SEC),
	};
	struct braid_operation operation = {
		.type = WIRE_SEND + input_below(WIRE_WITHDRAW),
		.total = input_length(BUFFER_SIZE),
		.key = target->key,
	};
	struct wire_frame frame = {
		.psn = (1ULL << 32) + psn,
		.definition = &context,
		.context = input_rarely() ? input_length(WIRE_CONTEXTS) : input_below(2),
		.slot = input_below(2),
		.flags = (input_rarely() ? WIRE_ADMITTED : 0) |
			 (input_rarely() ? 0 : WIRE_DEFINES_CONTEXT) |
			 (input_below(2) ? WIRE_ORDERED : 0),
	};
	uint8_t *end;

	/* Aim at the very start or end of the MR, and rarely one byte outside it. */
	operation.address = target->address + (input_below(2) ? BUFFER_SIZE - operation.total : 0);
	if (input_rarely())
		operation.address += operation.address == target->address ? -1 : 1;
	choose_arguments(to, &operation);
	frame.first_psn = frame.psn - input_below(FEW);
	frame.after_psn = frame.first_psn - input_below(FEW);
	*length = min_u64(operation.total, MAX_PAYLOAD);
	if (input_below(2)) {
		frame.flags |= WIRE_FRAGMENT;
		*length = input_length(*length);
		frame.offset = input_length(operation.total - *length);
	}
	end = wire_put_frame(at, &operation, &frame);
	input_rarely_spoil(at, end - at);
	return end;
}

static uint8_t *put_options(uint8_t *at)
{
	uint8_t options[] = { 3, 0, input_below(UINT8_MAX + 1), 1, 0 };

	return put(at, options, sizeof(options));
}

static uint8_t *put_data(uint8_t *at, const struct side *to, uint8_t flags, size_t *payload_length)
{
	const struct side *from = side_opposite(to);
	struct wire_data data = { .psn = near(from->latest_data.psn), .path = input_below(2) };
	uint32_t psn = le32toh(data.psn), frames = input_below(MAX_ITEMS + 1);

	data.una_offset = htole16(input_rarely() ? input_below(FEW) : psn - le32toh(una_of(from)));
	at = put(at, &data, sizeof(data));
	if (flags & WIRE_HAS_ACK)
		at = put_ack(put(at, &(__le64){ to->latest.flow }, sizeof(__le64)), to);
	for (uint32_t i = 0; i < frames; i++) {
		uint16_t length;

		at = put_frame(at, to, psn + i, &length);
		*payload_length += length;
		if (i + 1 < frames)
			at = put(at, &(__le16){ htole16(length) }, sizeof(__le16));
	}
	return at;
}

static uint8_t *put_body(uint8_t *at, const struct side *to, uint8_t flags, size_t *payload_length)
{
	__le32 pkt_num = near(to->latest.pkt_num);
	struct wire_retry retry = { htole64(
		(uint64_t)le32toh(to->latest_crypto.pkt_num_high) << 32 | le32toh(pkt_num)) };
	struct wire_reject reject = { pkt_num, TRANSPORT_UNSUPPORTED + input_below(4), 0 };

	if (flags & WIRE_HAS_OPTIONS)
		at = put_options(at);
	switch (flags & WIRE_PACKET_TYPE_MASK) {
	case WIRE_PACKET_DATA:
		return put_data(at, to, flags, payload_length);
	case WIRE_PACKET_ACK:
		return put_ack(at, to);
	case WIRE_PACKET_RETRY:
		return put(at, &retry, sizeof(retry));
	case WIRE_PACKET_REJECT:
		return put(at, &reject, sizeof(reject));
	default:
		return at;
	}
}

static enum wire_packet_type choose_type(void)
{
	if (input_rarely())
		return input_below(WIRE_PACKET_TYPE_MASK + 1);
	return input_below(4) ? WIRE_PACKET_DATA : WIRE_PACKET_ACK;
}

size_t forge_packet(const struct side *to, uint8_t packet[BRAID_MAX_PACKET])
{
	enum wire_packet_type type = choose_type();
	const struct side *sender = type < WIRE_PACKET_ACK ? side_opposite(to) : to;
	struct crypto_header crypto = sender->latest_crypto;
	struct packet_header header = sender->latest;
	bool sealed = encrypted != input_rarely();
	size_t payload_length = 0, length;
	uint8_t *at;

	if (input_rarely())
		header.flow = htole64(input_below(OTHER_FLOWS + 1));
	header.flags = type | input_below(8) * WIRE_HAS_ACK | (sealed ? WIRE_ENCRYPTED : 0) |
		       (input_rarely() ? WIRE_HAS_OPTIONS : 0);
	header.reply_port = side_opposite(to)->queue.address.port;
	header.pkt_num = near(header.pkt_num);
	/* A receiver's own packet numbers are random, and below 2^63. */
	if (sender == to)
		crypto.pkt_num_high = htole32(INT32_MAX);
	put(packet + sizeof(header), &crypto, sizeof(crypto));

	at = put_body(packet + wire_body_offset(sealed), to, header.flags, &payload_length);
	header.header_length = htole16(at - packet);
	put(packet, &header, sizeof(header));
	length = payload_length +
		 (sealed ? WIRE_TAG_SIZE : (payload_length ? 2 : 1) * WIRE_CRC_SIZE);
	memset(at, (int)input_below(UINT8_MAX + 1), length);
	return at - packet + length;
}
