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

static uint8_t *put_ack(uint8_t *at, const struct packet_header *sent)
{
	struct wire_ack ack = {
		.flow = sent->flow,
		.cumulative = near(sent->una_psn),
		.pkt_num = htole32(le32toh(sent->pkt_num) - input_below(FEW)),
		.psn = htole32(le32toh(sent->psn) - input_below(FEW)),
		.ack_delay_ns = htole32(input_time()),
		.rwnd = htole32(input_word()),
		.flags = input_below(4),
		.sack_words = input_below(MAX_ITEMS),
		.nak_count = input_below(MAX_ITEMS),
		.report_count = input_below(MAX_ITEMS),
	};
	const struct wire_ack original = ack;

	at = put(at, &ack, sizeof(ack));
	for (int i = 0; i < original.sack_words; i++)
		at = put(at, &(__le64){ htole64(input_word()) }, sizeof(__le64));
	for (int i = 0; i < original.nak_count; i++) {
		struct wire_nak nak = { near(sent->una_psn), htole16(input_below(FEW)),
					input_below(TRANSPORT_WITHDRAWN + 2), 0 };

		at = put(at, &nak, sizeof(nak));
	}
	for (int i = 0; i < original.report_count; i++) {
		struct wire_report report = { near(sent->una_psn), original.pkt_num,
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

static uint8_t *put_frame(uint8_t *at, const struct side *to, uint32_t psn)
{
	const struct braid_address *source = &side_opposite(to)->queue.address;
	const struct buffer *target = &input_pick(to->buffers);
	struct braid_operation operation = {
		.type = WIRE_SEND + input_below(WIRE_WITHDRAW),
		.source_qp = le16toh(source->qp),
		.target_qp = le16toh(to->queue.address.qp),
		.source_nonce = le64toh(source->nonce),
		.target_nonce = le64toh(to->queue.address.nonce),
		.job_key = JOB_KEY,
		.total = input_length(BUFFER_SIZE),
		.key = target->key,
	};
	struct wire_fragment fragment = { .first_psn = psn - input_below(FEW),
					  .slot = input_below(2) };
	uint8_t *payload;

	/* Aim at the very start or end of the MR, and rarely one byte outside it. */
	operation.address = target->address + (input_below(2) ? BUFFER_SIZE - operation.total : 0);
	if (input_rarely())
		operation.address += operation.address == target->address ? -1 : 1;
	choose_arguments(to, &operation);
	fragment.length = min_u64(operation.total, MAX_PAYLOAD);
	if (input_below(2)) {
		fragment.length = input_length(fragment.length);
		fragment.offset = input_length(operation.total - fragment.length);
	}
	payload = wire_put_frame(at, &operation, &fragment);
	input_rarely_spoil(at, payload - at);
	return memset(payload, (int)input_below(UINT8_MAX + 1), fragment.length) + fragment.length;
}

size_t forge_packet(const struct side *to, uint8_t packet[BRAID_MAX_PACKET])
{
	const struct side *from = side_opposite(to);
	struct packet_header header = from->latest;
	uint8_t *at = packet + sizeof(header);

	if (!header.flow || input_rarely())
		header.flow = htole64(input_below(OTHER_FLOWS + 1));
	header.flags = input_below(2 * WIRE_MORE) | (input_rarely() ? WIRE_FLOW_ENDED : 0);
	header.reply_port = from->queue.address.port;
	header.max_packet = from->queue.address.max_packet;
	header.pkt_num = near(header.pkt_num);
	header.psn = near(header.psn);
	header.una_psn = input_rarely() ? near(header.una_psn) : header.una_psn;
	header.timeout_s = htole16(QP_TIMEOUT / SEC);
	header.frames = input_below(MAX_ITEMS + 1);

	if (header.flags & WIRE_HAS_ACK)
		at = put_ack(at, &to->latest);
	for (uint32_t i = 0; i < header.frames; i++)
		at = put_frame(at, to, le32toh(header.psn) + i);
	put(packet, &header, sizeof(header));
	return at - packet;
}
