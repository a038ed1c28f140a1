/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The process's rails, each of which is an open NIC with one endpoint. NCCL's threads run the first.
 * Further soft NICs have worker threads, which do the copying and the checksums.
 *
 * The first rail's lock covers the whole plugin, and is taken before any other rail's.
 */
#ifndef BRAID_PROVIDER_NCCL_RAIL_H
#define BRAID_PROVIDER_NCCL_RAIL_H

#include "libbraid/runtime/domain.h"
#include "provider/nccl/wire.h"

struct rail {
	struct braid_domain domain;
	struct msg_endpoint *endpoint;
	struct list completions;
	uint8_t interface; /* as in struct nccl_wire_rail */
	bool is_bulk;
};

extern struct rail rails[MAX_RAILS];
extern uint32_t rail_count;

/* The context of every operation that the plugin posts. */
struct operation {
	void (*done)(struct operation *operation, const struct msg_completion *completion);
};

/* How the rails reach the layers above. */
struct rail_callbacks {
	void (*write_arrived)(uint64_t data, uint64_t length);
	/* The thread that calls this may hold the lock of any one rail. */
	const struct braid_process *(*find_process)(const void *unused,
						    const struct braid_address *address);
};

/* Opens the rails for the rest of the process's life. Returns false after a warning. */
bool rails_open(struct settings *settings, const struct rail_callbacks *callbacks);
/* Makes progress on every rail, and calls done() of the operations that have completed. */
void rails_progress(void);
/* The caller holds the plugin's lock. These take and release the lock of every other rail. */
void rails_lock(void);
void rails_unlock(void);

static inline void plugin_lock(void)
{
	braid_domain_lock(&rails->domain);
}

static inline void plugin_unlock(void)
{
	braid_domain_unlock(&rails->domain);
}

/* The caller of these two holds the plugin's lock. */
static inline void rail_lock(struct rail *rail)
{
	if (rail != rails)
		braid_domain_lock(&rail->domain);
}

static inline void rail_unlock(struct rail *rail)
{
	if (rail != rails)
		braid_domain_unlock(&rail->domain);
}

#endif
