/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Loads the plugin as NCCL does, and hides how its interface differs between versions. NCCL_PLUGIN is
 * the library's path, and NCCL_INTERFACE the version. What the plugin logs goes to standard output.
 */
#ifndef BRAID_TESTS_HARNESS_NCCL_H
#define BRAID_TESTS_HARNESS_NCCL_H

#include "provider/nccl/abi.h"
#include "tests/harness/test.h"

/* Both are in the newest version's form. Calls that the tests do not make are NULL. */
extern struct nccl_net_v11 net;
extern struct nccl_collnet_v11 collnet;
extern int nccl_version;
/* The latest warning, which NCCL would give as its last error. */
extern char last_warning[512];

struct properties {
	const char *name;
	int pointer_kinds;
	struct nccl_link_properties link;
};

/* Loads both interfaces, and returns the result of initialising them. */
enum nccl_result nccl_load(void);
struct properties nccl_properties(void);

/* Tests the request until it is done or fails, and returns the result. */
enum nccl_result nccl_wait(enum nccl_result (*test)(void *, int *, int *), void *request,
			   int *sizes);

#endif
