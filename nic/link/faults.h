/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Seeded fault injection: a network that mistreats packets on their way into another. */
#ifndef BRAID_LINK_FAULTS_H
#define BRAID_LINK_FAULTS_H

#include "lib/error.h"
#include "lib/network.h"

#define BRAID_FAULTS_MAX_DELAY (10 * SEC)
/* A reordered packet waits up to this much longer than the others. */
#define BRAID_FAULTS_MAX_HOLD (200 * USEC)
/* With this many bytes waiting, the network is backed up. */
#define BRAID_FAULTS_MAX_HELD (16 * MIB)

struct braid_fault_spec {
	/* Each packet's chances, from 0 to 1. */
	double drop;
	double dup;
	double corrupt; /* one bit is flipped */
	double reorder;
	uint64_t delay; /* of every packet */
	uint64_t seed;
};

/* Reads "drop=1%,delay=200us,seed=7"; what it leaves out is zero. Returns 0 or -EINVAL. */
int braid_faults_parse(const char *text, struct braid_fault_spec *spec, struct braid_error *error);

struct braid_faults;

/* Returns NULL if memory is short. */
struct braid_faults *braid_faults_create(const struct braid_fault_spec *spec,
					 struct braid_network *inner);
/* Packets that still wait are lost. */
void braid_faults_destroy(struct braid_faults *faults);

/* Not between a sender's buffer() and send(). Packets that wait keep their times. */
void braid_faults_change(struct braid_faults *faults, const struct braid_fault_spec *spec);

struct braid_network *braid_faults_network(struct braid_faults *faults);

/*
 * Passes on the packets that are due. Call it after sending: a packet's wait
 * counts from the first call that sees it.
 */
void braid_faults_flush(struct braid_faults *faults, uint64_t now);

/* When to flush next, or NEVER; zero if the last flush made room for a sender who was refused. */
uint64_t braid_faults_deadline(const struct braid_faults *faults);

#endif
