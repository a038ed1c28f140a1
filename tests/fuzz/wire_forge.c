// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Packets that no NIC sent, with the flow ids, numbers, nonces and keys that one would have used. */
#include "tests/fuzz/input.h"
#include "tests/fuzz/wire_side.h"

#define MOST_ITEMS 3
#define MOST_PAYLOAD 1024
#define OTHER_FLOWS 2
#define FEW 8

static __le32 near(__le32 number)
{
	uint32_t ahead = input_rarely() ? input_length(2 * WIRE_WINDOW) : input_below(2 * FEW);

	return htole32(le32toh(number) + ahead - 1);
}

static uint8_t *put(uint8_t *at, void *object, size_t size)
{
	input_rarely_spoil(object, size);
	return mempcpy(at, object, size);
}

static uint8_t *put_ack(uint8_t *at, const struct wire_header *sent)
{
	struct wire_ack ack = {
		.flow = sent->flow,
		.cumulative = near(sent->floor),
		.serial = htole32(le32toh(sent->serial) - input_below(FEW)),
		.psn = htole32(le32toh(sent->psn) - input_below(FEW)),
		.held_ns = htole32(input_time()),
		.share = htole32(input_word()),
		.flags = input_below(4),
		.words = input_below(MOST_ITEMS),
		.refusals = input_below(MOST_ITEMS),
		.notes = input_below(MOST_ITEMS),
	};
	const struct wire_ack meant = ack;

	at = put(at, &ack, sizeof(ack));
	for (int i = 0; i < meant.words; i++)
		at = put(at, &(__le64){ htole64(input_word()) }, sizeof(__le64));
	for (int i = 0; i < meant.refusals; i++) {
		struct wire_refusal refusal = { near(sent->floor), htole16(input_below(FEW)),
						input_below(WIRE_ABORTED + 2), 0 };

		at = put(at, &refusal, sizeof(refusal));
	}
	for (int i = 0; i < meant.notes; i++) {
		struct wire_note note = { near(sent->floor), meant.serial,
					  htole16(input_below(FEW)),
					  WIRE_NOTE_MARKED + input_below(2), 0 };

		at = put(at, &note, sizeof(note));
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
		operation->total = to->requests[input_below(FEW)].buffer.length;
		operation->argument[1] = input_rarely() ? input_word() : WIRE_ACCEPTED;
	}
}

static uint8_t *put_frame(uint8_t *at, const struct side *to, uint32_t psn)
{
	const struct braid_address *source = &side_opposite(to)->queue.address;
	const struct buffer *target = &input_pick(to->buffers);
	struct braid_operation operation = {
		.type = WIRE_SEND + input_below(WIRE_ATOMIC),
		.source_qp = le16toh(source->qp),
		.target_qp = le16toh(to->queue.address.qp),
		.source_nonce = le64toh(source->nonce),
		.target_nonce = le64toh(to->queue.address.nonce),
		.job_key = JOB_KEY,
		.total = input_length(BUFFER_SIZE),
		.key = target->key,
	};
	struct wire_piece piece = { .first_psn = psn - input_below(FEW), .slot = input_below(2) };
	uint8_t *payload;

	/* Flush with either end of the region, or just beyond it. */
	operation.address = target->address + (input_below(2) ? BUFFER_SIZE - operation.total : 0);
	if (input_rarely())
		operation.address += operation.address == target->address ? -1 : 1;
	choose_arguments(to, &operation);
	piece.length = min_u64(operation.total, MOST_PAYLOAD);
	if (input_below(2)) {
		piece.length = input_length(piece.length);
		piece.offset = input_length(operation.total - piece.length);
	}
	payload = wire_put_frame(at, &operation, &piece);
	input_rarely_spoil(at, payload - at);
	return memset(payload, (int)input_below(UINT8_MAX + 1), piece.length) + piece.length;
}

size_t forge_packet(const struct side *to, uint8_t packet[BRAID_MAX_PACKET])
{
	const struct side *from = side_opposite(to);
	struct wire_header header = from->latest;
	uint8_t *at = packet + sizeof(header);

	if (!header.flow || input_rarely())
		header.flow = htole64(input_below(OTHER_FLOWS + 1));
	header.flags = input_below(2 * WIRE_MORE);
	header.reply_port = from->queue.address.port;
	header.max_packet = from->queue.address.max_packet;
	header.serial = near(header.serial);
	header.psn = near(header.psn);
	header.floor = input_rarely() ? near(header.floor) : header.floor;
	header.timeout_s = htole16(QP_TIMEOUT / SEC);
	header.frames = input_below(MOST_ITEMS + 1);

	if (header.flags & WIRE_HAS_ACK)
		at = put_ack(at, &to->latest);
	for (uint32_t i = 0; i < header.frames; i++)
		at = put_frame(at, to, le32toh(header.psn) + i);
	put(packet, &header, sizeof(header));
	return at - packet;
}
