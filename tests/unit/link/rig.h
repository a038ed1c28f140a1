/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Links on real sockets, and packets that check themselves. */
#ifndef BRAID_TESTS_LINK_RIG_H
#define BRAID_TESTS_LINK_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "lib/system.h"
#include "nic/link/link.h"
#include "tests/unit/link/calls.h"

#define PATIENCE (20 * SEC)

/* A packet is its number and length, then bytes that follow from its number. */
struct label {
	uint32_t number;
	uint32_t length;
};

struct end {
	struct braid_link *link;
	struct braid_network *network;
	uint32_t addressed; /* packets sent to it */
	uint32_t received;
	unsigned int path; /* that it sends on */
	struct braid_delivery last;
};

extern struct end *const a, *const b, *const c;

/* A plain socket, which shows what the link puts on the wire. It expects each path in order. */
extern struct tap {
	int fd;
	struct braid_host host;
	uint32_t addressed[BRAID_MAX_PATHS], received[BRAID_MAX_PATHS];
	uint32_t pending;
	uint16_t ports[BRAID_MAX_PATHS]; /* that each path's last packet came from */
	uint8_t traffic_class; /* of the last packet */
} tap;

int try_open(struct end *end, const char *local, const char *allowed, const char *faults,
	     struct braid_error *error);
void open_end(struct end *end, const char *local, const char *allowed, const char *faults);
void open_pair(const char *local);
int close_links(void **state);
bool post_to_host(struct end *from, const struct braid_host *to, struct label label);
bool post(struct end *from, struct end *to, uint32_t length);
void post_many(struct end *from, struct end *to, uint32_t count, uint32_t length);
void check_packet(void *context, const struct braid_delivery *delivery, const void *packet,
		  size_t length);
/* A time at which nothing is known of the socket. */
uint64_t much_later(void);
uint64_t deadline_of(struct end *end);
void await_packet(struct end *end);
/* Expects all that was sent to it: whole, once and in order. */
void drain(struct end *end);
void set_for_family(int fd, const struct braid_ip *ip, int ipv4, int ipv6, int value);
void open_with_tap(const char *local);
bool post_on_path(unsigned int path, uint32_t length);
/* Returns the packet's path. */
unsigned int read_tap(void);
void flush_to_tap(uint64_t now);

#endif
