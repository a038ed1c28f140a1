// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/faults.h"

#include <stdlib.h>

#include "lib/list.h"

struct held_packet {
	struct list link;
	uint64_t due; /* while on the fresh list, how long it is to wait */
	struct braid_host to;
	unsigned int path;
	size_t length;
	uint8_t bytes[];
};

struct braid_faults {
	struct braid_network network;
	struct braid_network *inner;
	struct braid_fault_spec spec;
	bool harmless; /* so senders get the inner buffer, which spares a copy */
	uint64_t random;

	struct list fresh; /* held since the last flush */
	struct list waiting; /* soonest first */
	size_t held_bytes;
	bool refused; /* a sender found us full since the last flush */
	bool reopened; /* and that flush made room */

	uint8_t packet[]; /* the sender's buffer */
};

static struct braid_faults *faults_of(struct braid_network *network)
{
	return container_of(network, struct braid_faults, network);
}

static bool happens(struct braid_faults *faults, double chance)
{
	return (double)(seeded_random(&faults->random) >> 11) * 0x1p-53 < chance;
}

static bool is_full(const struct braid_faults *faults)
{
	return faults->held_bytes >= BRAID_FAULTS_MAX_HELD;
}

static bool pass_on(struct braid_faults *faults, const struct braid_host *to, unsigned int path,
		    const void *bytes, size_t length)
{
	void *buffer = faults->inner->buffer(faults->inner);

	if (!buffer)
		return false;
	memcpy(buffer, bytes, length);
	faults->inner->send(faults->inner, to, path, length);
	return true;
}

/* Short of memory, the packet is lost, as it would be in a switch. */
static void hold(struct braid_faults *faults, const struct braid_host *to, unsigned int path,
		 size_t length, uint64_t wait)
{
	struct held_packet *held = malloc(sizeof(*held) + length);

	if (!held)
		return;
	held->due = wait;
	held->to = *to;
	held->path = path;
	held->length = length;
	memcpy(held->bytes, faults->packet, length);
	list_append(&faults->fresh, &held->link);
	faults->held_bytes += sizeof(*held) + length;
}

static void forget(struct braid_faults *faults, struct held_packet *held)
{
	faults->held_bytes -= sizeof(*held) + held->length;
	list_remove(&held->link);
	free(held);
}

static void flip_bit(struct braid_faults *faults, uint64_t bit)
{
	faults->packet[bit / 8] ^= 1U << (bit % 8);
}

/* A duplicate takes its own chances of being damaged or overtaken. */
static void send_copy(struct braid_faults *faults, const struct braid_host *to, unsigned int path,
		      size_t length)
{
	bool corrupt = length && happens(faults, faults->spec.corrupt);
	uint64_t bit = corrupt ? seeded_random(&faults->random) % (length * 8) : 0;
	uint64_t wait = faults->spec.delay;

	if (happens(faults, faults->spec.reorder))
		wait += 1 + seeded_random(&faults->random) % BRAID_FAULTS_MAX_HOLD;
	if (corrupt)
		flip_bit(faults, bit);
	if (wait || !pass_on(faults, to, path, faults->packet, length))
		hold(faults, to, path, length, wait);
	if (corrupt)
		flip_bit(faults, bit);
}

static void faults_send(struct braid_network *network, const struct braid_host *to,
			unsigned int path, size_t length)
{
	struct braid_faults *faults = faults_of(network);

	if (faults->harmless) {
		faults->inner->send(faults->inner, to, path, length);
		return;
	}
	if (happens(faults, faults->spec.drop))
		return;
	send_copy(faults, to, path, length);
	if (happens(faults, faults->spec.dup))
		send_copy(faults, to, path, length);
}

static void *faults_buffer(struct braid_network *network)
{
	struct braid_faults *faults = faults_of(network);

	if (faults->harmless)
		return faults->inner->buffer(faults->inner);
	if (is_full(faults)) {
		faults->refused = true;
		return NULL;
	}
	return faults->inner->buffer(faults->inner) ? faults->packet : NULL;
}

static bool faults_reaches(struct braid_network *network, const struct braid_host *host)
{
	struct braid_network *inner = faults_of(network)->inner;

	return inner->reaches(inner, host);
}

static void start_waiting(struct braid_faults *faults, struct held_packet *held, uint64_t now)
{
	struct list *before = faults->waiting.prev;

	held->due += now;
	while (before != &faults->waiting &&
	       container_of(before, struct held_packet, link)->due > held->due)
		before = before->prev;
	list_remove(&held->link);
	list_prepend(before, &held->link);
}

void braid_faults_flush(struct braid_faults *faults, uint64_t now)
{
	list_for_each(struct held_packet, held, &faults->fresh, link)
		start_waiting(faults, held, now);
	list_for_each(struct held_packet, held, &faults->waiting, link) {
		if (held->due > now ||
		    !pass_on(faults, &held->to, held->path, held->bytes, held->length))
			break;
		forget(faults, held);
	}
	faults->reopened = faults->refused && !is_full(faults);
	faults->refused = false;
}

uint64_t braid_faults_deadline(const struct braid_faults *faults)
{
	const struct held_packet *first = list_first(&faults->waiting, struct held_packet, link);

	if (faults->reopened || !list_empty(&faults->fresh))
		return 0;
	return first ? first->due : NEVER;
}

void braid_faults_change(struct braid_faults *faults, const struct braid_fault_spec *spec)
{
	faults->spec = *spec;
	faults->harmless = !(spec->drop || spec->dup || spec->corrupt || spec->reorder ||
			     spec->delay);
	faults->random = spec->seed;
}

struct braid_network *braid_faults_network(struct braid_faults *faults)
{
	return &faults->network;
}

struct braid_faults *braid_faults_create(const struct braid_fault_spec *spec,
					 struct braid_network *inner)
{
	struct braid_faults *faults = calloc(1, sizeof(*faults) + inner->max_packet);

	if (!faults)
		return NULL;
	faults->network = *inner;
	faults->network.reaches = faults_reaches;
	faults->network.buffer = faults_buffer;
	faults->network.send = faults_send;
	faults->inner = inner;
	braid_faults_change(faults, spec);
	list_init(&faults->fresh);
	list_init(&faults->waiting);
	return faults;
}

void braid_faults_destroy(struct braid_faults *faults)
{
	list_for_each(struct held_packet, held, &faults->fresh, link)
		free(held);
	list_for_each(struct held_packet, held, &faults->waiting, link)
		free(held);
	free(faults);
}
