// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/faults.h"

#include <stdlib.h>

#include "util/list.h"

struct delayed_packet {
	struct list entry;
	uint64_t due; /* a time; but a duration while on the pending list */
	struct braid_sockaddr to;
	unsigned int path;
	size_t length;
	uint8_t bytes[];
};

struct braid_faults {
	struct braid_link link; /* what senders use in place of the inner link */
	struct braid_link *inner;
	struct braid_fault_spec spec;
	bool passthrough; /* no fault is on, so senders write to the inner link's buffer */
	uint64_t random;
	struct braid_fault_counts counts;

	struct list pending; /* packets delayed since the last flush */
	struct list timed; /* packets with a due time, earliest first */
	size_t queued_bytes;
	bool blocked; /* buffer() has returned NULL since the last flush */
	bool unblocked; /* the last flush made room for a blocked sender */

	uint8_t packet[]; /* what buffer() returns, unless in passthrough */
};

static struct braid_faults *faults_of(struct braid_link *link)
{
	return container_of(link, struct braid_faults, link);
}

static bool happens(struct braid_faults *faults, double probability, uint64_t *count)
{
	bool hit = (double)(seeded_random(&faults->random) >> 11) * 0x1p-53 < probability;

	*count += hit;
	return hit;
}

static bool is_full(const struct braid_faults *faults)
{
	return faults->queued_bytes >= BRAID_FAULTS_MAX_QUEUED_BYTES;
}

static bool forward(struct braid_faults *faults, const struct braid_sockaddr *to, unsigned int path,
		    const void *bytes, size_t length)
{
	void *buffer = faults->inner->buffer(faults->inner);

	if (!buffer)
		return false;
	memcpy(buffer, bytes, length);
	faults->inner->send(faults->inner, to, path, length);
	return true;
}

/* If memory runs out the packet is dropped, as a switch would drop it. */
static void delay_packet(struct braid_faults *faults, const struct braid_sockaddr *to,
			 unsigned int path, size_t length, uint64_t wait)
{
	struct delayed_packet *delayed = malloc(sizeof(*delayed) + length);

	if (!delayed)
		return;
	delayed->due = wait;
	delayed->to = *to;
	delayed->path = path;
	delayed->length = length;
	memcpy(delayed->bytes, faults->packet, length);
	list_append(&faults->pending, &delayed->entry);
	faults->queued_bytes += sizeof(*delayed) + length;
}

static void free_packet(struct braid_faults *faults, struct delayed_packet *delayed)
{
	faults->queued_bytes -= sizeof(*delayed) + delayed->length;
	list_remove(&delayed->entry);
	free(delayed);
}

static void flip_bit(struct braid_faults *faults, uint64_t bit)
{
	faults->packet[bit / 8] ^= 1U << (bit % 8);
}

/* Each copy of a duplicated packet is corrupted or reordered independently. */
static void send_copy(struct braid_faults *faults, const struct braid_sockaddr *to,
		      unsigned int path, size_t length)
{
	bool corrupt = length && happens(faults, faults->spec.corrupt, &faults->counts.corrupted);
	uint64_t bit = corrupt ? seeded_random(&faults->random) % (length * 8) : 0;
	uint64_t wait = faults->spec.delay;

	faults->counts.delayed += wait != 0;
	if (happens(faults, faults->spec.reorder, &faults->counts.reordered))
		wait += 1 + seeded_random(&faults->random) % BRAID_FAULTS_MAX_REORDER_DELAY;
	if (corrupt)
		flip_bit(faults, bit);
	if (wait || !forward(faults, to, path, faults->packet, length))
		delay_packet(faults, to, path, length, wait);
	if (corrupt)
		flip_bit(faults, bit);
}

static void faults_send(struct braid_link *link, const struct braid_sockaddr *to, unsigned int path,
			size_t length)
{
	struct braid_faults *faults = faults_of(link);

	if (faults->passthrough) {
		faults->inner->send(faults->inner, to, path, length);
		return;
	}
	if (happens(faults, faults->spec.drop, &faults->counts.dropped))
		return;
	send_copy(faults, to, path, length);
	if (happens(faults, faults->spec.dup, &faults->counts.duplicated))
		send_copy(faults, to, path, length);
}

static void *faults_buffer(struct braid_link *link)
{
	struct braid_faults *faults = faults_of(link);

	if (faults->passthrough)
		return faults->inner->buffer(faults->inner);
	if (is_full(faults)) {
		faults->blocked = true;
		return NULL;
	}
	return faults->inner->buffer(faults->inner) ? faults->packet : NULL;
}

static bool faults_reaches(struct braid_link *link, const struct braid_sockaddr *addr)
{
	struct braid_link *inner = faults_of(link)->inner;

	return inner->reaches(inner, addr);
}

/* Gives a pending packet its due time, and inserts it in order into the timed list. */
static void start_timer(struct braid_faults *faults, struct delayed_packet *delayed, uint64_t now)
{
	struct list *before = faults->timed.prev;

	/* A packet that is held back to reorder it is this host's doing, and no sign of a queue. */
	faults->link.send_delay = max_u64(faults->link.send_delay,
					  delayed->due - min_u64(faults->spec.delay, delayed->due));
	delayed->due += now;
	while (before != &faults->timed &&
	       container_of(before, struct delayed_packet, entry)->due > delayed->due)
		before = before->prev;
	list_remove(&delayed->entry);
	list_prepend(before, &delayed->entry);
}

void braid_faults_flush(struct braid_faults *faults, uint64_t now)
{
	list_for_each(struct delayed_packet, delayed, &faults->pending, entry)
		start_timer(faults, delayed, now);
	list_for_each(struct delayed_packet, delayed, &faults->timed, entry) {
		if (delayed->due > now ||
		    !forward(faults, &delayed->to, delayed->path, delayed->bytes, delayed->length))
			break;
		free_packet(faults, delayed);
	}
	faults->unblocked = faults->blocked && !is_full(faults);
	faults->blocked = false;
}

uint64_t braid_faults_deadline(const struct braid_faults *faults)
{
	const struct delayed_packet *first = list_first(&faults->timed, struct delayed_packet,
							entry);

	if (faults->unblocked || !list_empty(&faults->pending))
		return 0;
	return first ? first->due : NEVER;
}

void braid_faults_change(struct braid_faults *faults, const struct braid_fault_spec *spec)
{
	faults->spec = *spec;
	faults->passthrough = !(spec->drop || spec->dup || spec->corrupt || spec->reorder ||
				spec->delay);
	faults->random = spec->seed;
}

bool braid_faults_drop_all(const struct braid_faults *faults)
{
	return faults->spec.drop >= 1;
}

const struct braid_fault_counts *braid_faults_counts(const struct braid_faults *faults)
{
	return &faults->counts;
}

struct braid_link *braid_faults_as_link(struct braid_faults *faults)
{
	return &faults->link;
}

struct braid_faults *braid_faults_create(const struct braid_fault_spec *spec,
					 struct braid_link *inner)
{
	struct braid_faults *faults = calloc(1, sizeof(*faults) + inner->max_packet);

	if (!faults)
		return NULL;
	faults->link = *inner;
	faults->link.reaches = faults_reaches;
	faults->link.buffer = faults_buffer;
	faults->link.send = faults_send;
	faults->inner = inner;
	braid_faults_change(faults, spec);
	list_init(&faults->pending);
	list_init(&faults->timed);
	return faults;
}

void braid_faults_destroy(struct braid_faults *faults)
{
	list_for_each(struct delayed_packet, delayed, &faults->pending, entry)
		free(delayed);
	list_for_each(struct delayed_packet, delayed, &faults->timed, entry)
		free(delayed);
	free(faults);
}
