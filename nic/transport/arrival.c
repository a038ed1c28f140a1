// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Admission is per operation. The first of its frames to arrive decides, and the
 * slot that the sender named remembers the decision for the others.
 */
#include "nic/transport/inflow.h"

#include <stdlib.h>

/* Over all inflows, at 40 bytes each. */
#define MOST_SLOTS (512UL * 1024)

struct arrival {
	uint64_t first_psn; /* of the slot's latest operation */
	uint64_t total;
	uint64_t missing; /* bytes */
	void *admission;
	uint8_t verdict; /* enum wire_verdict */
};

static bool is_open(const struct arrival *arrival)
{
	return arrival->missing && arrival->verdict == WIRE_ACCEPTED;
}

bool arrivals_reach(struct inflow *inflow, uint16_t slot)
{
	struct braid_transport *transport = inflow->transport;
	uint32_t slots = inflow->slots ? inflow->slots : 1;
	struct arrival *arrivals;

	if (slot < inflow->slots)
		return true;
	while (slots <= slot)
		slots *= 2;
	if (transport->arrival_slots + slots - inflow->slots > MOST_SLOTS)
		return false;
	arrivals = realloc(inflow->arrivals, slots * sizeof(*arrivals));
	if (!arrivals)
		return false;
	memset(arrivals + inflow->slots, 0, (slots - inflow->slots) * sizeof(*arrivals));
	transport->arrival_slots += slots - inflow->slots;
	inflow->arrivals = arrivals;
	inflow->slots = slots;
	return true;
}

static void arrival_fail(struct inflow *inflow, struct arrival *arrival, enum wire_verdict verdict)
{
	struct braid_transport *transport = inflow->transport;

	if (!is_open(arrival))
		return;
	arrival->verdict = (uint8_t)verdict;
	transport->callbacks->finish(transport->user, arrival->admission, false);
}

static void arrival_admit(struct inflow *inflow, struct arrival *arrival,
			  const struct braid_operation *operation)
{
	struct braid_transport *transport = inflow->transport;

	arrival->total = operation->total;
	arrival->missing = operation->total;
	arrival->verdict = (uint8_t)transport->callbacks->admit(transport->user, &inflow->sender,
								operation, &arrival->admission);
	inflow->vouched |= arrival->verdict != WIRE_GONE;
}

static enum wire_verdict arrival_place(struct inflow *inflow, struct arrival *arrival,
				       const struct wire_piece *piece, const uint8_t *payload)
{
	struct braid_transport *transport = inflow->transport;
	enum wire_verdict verdict = arrival->verdict;

	if (verdict != WIRE_ACCEPTED)
		return verdict;
	if (piece->length > arrival->missing ||
	    !range_fits(piece->offset, piece->length, arrival->total))
		verdict = WIRE_INVALID;
	else if (piece->length)
		verdict = transport->callbacks->place(transport->user, arrival->admission,
						      piece->offset, payload, piece->length);
	if (verdict != WIRE_ACCEPTED) {
		arrival_fail(inflow, arrival, verdict);
		return verdict;
	}
	arrival->missing -= piece->length;
	if (!arrival->missing &&
	    !transport->callbacks->finish(transport->user, arrival->admission, true))
		return WIRE_GONE;
	return WIRE_ACCEPTED;
}

enum wire_verdict arrival_take(struct inflow *inflow, uint64_t psn,
			       const struct braid_operation *operation,
			       const struct wire_piece *piece, const uint8_t *payload)
{
	uint64_t first_psn = psn - (uint32_t)((uint32_t)psn - piece->first_psn);
	struct arrival *arrival = &inflow->arrivals[piece->slot];

	if (operation->type == WIRE_ABANDON) {
		if (first_psn >= arrival->first_psn) {
			arrival_fail(inflow, arrival, WIRE_ABORTED);
			*arrival = (struct arrival){ .first_psn = first_psn };
		}
		return WIRE_ACCEPTED;
	}

	if (piece->length == operation->total) {
		struct arrival lone = { 0 };

		arrival_admit(inflow, &lone, operation);
		return arrival_place(inflow, &lone, piece, payload);
	}

	if (first_psn > arrival->first_psn) {
		arrival_fail(inflow, arrival, WIRE_ABORTED);
		arrival->first_psn = first_psn;
		arrival_admit(inflow, arrival, operation);
	} else if (first_psn < arrival->first_psn || !arrival->missing) {
		return WIRE_ABORTED;
	}
	return arrival_place(inflow, arrival, piece, payload);
}

void arrivals_abandon(struct inflow *inflow)
{
	for (uint32_t slot = 0; slot < inflow->slots; slot++)
		arrival_fail(inflow, &inflow->arrivals[slot], WIRE_NOT_READY);
}

void arrivals_trim(struct inflow *inflow)
{
	if (inflow->cumulative != inflow->highest)
		return;
	for (uint32_t slot = 0; slot < inflow->slots; slot++)
		if (inflow->arrivals[slot].missing)
			return;
	arrivals_free(inflow);
}

void arrivals_free(struct inflow *inflow)
{
	inflow->transport->arrival_slots -= inflow->slots;
	free(inflow->arrivals);
	inflow->arrivals = NULL;
	inflow->slots = 0;
}
