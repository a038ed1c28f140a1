/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Replaces some socket and clock functions of the C library, to count and to fail their calls. */
#ifndef BRAID_TESTS_LINK_SYSCALL_SHIM_H
#define BRAID_TESTS_LINK_SYSCALL_SHIM_H

#include <time.h>

#include "util/base.h"

extern struct shim {
	_Atomic unsigned int calls; /* of sendto(), sendmmsg() and recvmmsg() */
	unsigned int gso_sends;
	int gso_error; /* if not zero, sends with GSO fail with this errno */
	bool full; /* every send fails with EAGAIN */
	uint16_t full_port; /* only sends from this port fail with EAGAIN */
	unsigned int binds;
	int last_sender; /* the descriptor of the last send */
	time_t clock_step; /* seconds that are added to CLOCK_REALTIME */
} shim;

uint16_t port_of(int fd);

#endif
