/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The fixture of the UDP link's tests: up to three links on real sockets, and a plain socket that
 * shows what they put on the wire. Packets are numbered, so each receiver can check their order and
 * contents.
 */
#ifndef BRAID_TESTS_LINK_FIXTURE_H
#define BRAID_TESTS_LINK_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "util/system.h"
#include "nic/link/udp_link.h"
#include "tests/link/syscall_shim.h"

#define WAIT_TIMEOUT (20 * SEC)

/* A packet starts with this stamp, and its other bytes repeat the low byte of its number. */
struct stamp {
	uint32_t number;
	uint32_t length;
};

/* One link under test. */
struct end {
	struct braid_udp_link *udp;
	struct braid_link *link;
	uint32_t expected; /* how many packets were sent to it */
	uint32_t received;
	uint32_t unreachables; /* how many port unreachables it has received */
	struct stamp quoted; /* the packet that the last of those quoted */
	const struct braid_subnets *guard_exempt; /* set this before opening the link */
	struct braid_udp_offload *offload; /* set this before opening the link */
	unsigned int path; /* the path that it sends on */
	struct braid_rx_meta last; /* of the last packet received */
};

extern struct end *const a, *const b, *const c;

/* A plain UDP socket that `a` sends to. It asserts that each path's packets arrive in order. */
extern struct tap {
	int fd;
	struct braid_sockaddr addr;
	uint32_t expected[BRAID_MAX_PATHS], received[BRAID_MAX_PATHS];
	uint32_t pending; /* sent, and not yet read */
	uint16_t ports[BRAID_MAX_PATHS]; /* the source port of each path's last packet */
	uint8_t traffic_class; /* of the last packet */
} tap;

int try_open(struct end *end, const char *local, const char *allowed, const char *faults,
	     struct braid_error *error);
void open_end(struct end *end, const char *local, const char *allowed, const char *faults);
/* Skips the test if this host has no IPv6. */
void need_ipv6(void);
/* Opens `a` and `b` on this address. */
void open_pair(const char *local);
int close_links(void **state);
/* These stage one packet without flushing, and return false if the link is full. */
bool post_to_host(struct end *from, const struct braid_sockaddr *to, struct stamp stamp);
bool post(struct end *from, struct end *to, uint32_t length);
/* Stages `count` packets, and flushes. */
void post_many(struct end *from, struct end *to, uint32_t count, uint32_t length);
/* A braid_udp_deliver callback, whose context is the receiving struct end. */
void check_packet(void *context, const struct braid_rx_meta *meta, const void *packet,
		  size_t length);
/* Returns a time so much later than the last that the link no longer assumes an empty socket. */
uint64_t much_later(void);
uint64_t deadline_of(struct end *end);
void await_packet(struct end *end);
/*
 * Receives every packet that was sent to this end, and asserts that each comes whole, once and in
 * order.
 */
void drain(struct end *end);
/* Sets the IPv4 or the IPv6 socket option, according to the address. */
void set_for_family(int fd, const struct braid_ip *ip, int ipv4, int ipv6, int value);
/* Opens `a` and the tap. post_on_path() then stages a packet from `a` to the tap. */
void open_with_tap(const char *local);
bool post_on_path(unsigned int path, uint32_t length);
/* Reads and checks one packet, and returns its path. */
unsigned int read_tap(void);
void flush_to_tap(uint64_t now);

#endif
