/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Seeded fault injection: a link that wraps an inner link, and drops, duplicates, corrupts,
 * reorders or delays the packets that are sent through it.
 */
#ifndef BRAID_NIC_LINK_FAULTS_H
#define BRAID_NIC_LINK_FAULTS_H

#include "util/error.h"
#include "nic/link/link.h"

#define BRAID_FAULTS_MAX_DELAY (10 * SEC)
/* A reordered packet is delayed by up to this much more than the others. */
#define BRAID_FAULTS_MAX_REORDER_DELAY (200 * USEC)
/* Once this many bytes are being delayed, the link's buffer() (link.h) returns NULL. */
#define BRAID_FAULTS_MAX_QUEUED_BYTES (16 * MIB)

struct braid_fault_spec {
	/* The probability of each fault for each packet, from 0 to 1. */
	double drop;
	double dup;
	double corrupt; /* one bit is flipped */
	double reorder;
	uint64_t delay; /* added to every packet, in ns */
	uint64_t seed;
};

/*
 * Parses text such as "drop=1%,delay=200us,seed=7" or "none". Fields that the text leaves out are
 * zero. Returns 0 or -EINVAL.
 */
int braid_faults_parse(const char *text, struct braid_fault_spec *spec, struct braid_error *error);

/* How many packets each fault has hit. */
struct braid_fault_counts {
	uint64_t dropped, duplicated, corrupted, reordered, delayed;
};

struct braid_faults;

/* Returns NULL if out of memory. */
struct braid_faults *braid_faults_create(const struct braid_fault_spec *spec,
					 struct braid_link *inner);
/* Packets that are still delayed are lost. */
void braid_faults_destroy(struct braid_faults *faults);

/*
 * Replaces the faults. Packets that are already delayed keep their due times. Do not call this
 * between buffer() and send().
 */
void braid_faults_change(struct braid_faults *faults, const struct braid_fault_spec *spec);

/* Returns true if every packet is dropped, as if the cable were cut. */
bool braid_faults_drop_all(const struct braid_faults *faults);

const struct braid_fault_counts *braid_faults_counts(const struct braid_faults *faults);

struct braid_link *braid_faults_as_link(struct braid_faults *faults);

/*
 * Forwards the delayed packets that are due. Call it after sending, because send() has no clock: a
 * packet's delay starts at the first flush after it was sent.
 */
void braid_faults_flush(struct braid_faults *faults, uint64_t now);

/*
 * Returns the time of the next flush, or NEVER. Zero means at once: either a packet's delay has yet
 * to start, or the last flush made room for a sender that buffer() had turned away.
 */
uint64_t braid_faults_deadline(const struct braid_faults *faults);

#endif
