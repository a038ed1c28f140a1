/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Stands between the link and the C library, to count its calls and to fail them. */
#ifndef BRAID_TESTS_LINK_CALLS_H
#define BRAID_TESTS_LINK_CALLS_H

#include <time.h>

#include "lib/base.h"

extern struct kernel {
	unsigned int calls;
	unsigned int gso_sends;
	int gso_error;
	bool full;
	uint16_t full_port; /* this socket alone is full */
	unsigned int binds;
	int last_sender; /* a descriptor */
	time_t clock_step;
} kernel;

uint16_t port_of(int fd);

#endif
