// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_BRAID_STATS: prints the NIC's counters when a domain closes or its process exits. */
#include "libbraid/device/describe.h"
#include "libbraid/runtime/domain.h"
#include "util/log.h"

/* The domain's lock is not taken, because a signal handler's exit() may have interrupted its holder. */
void braid_domain_print_stats(struct braid_domain *domain)
{
	uint64_t counters[BRAID_COUNTER_COUNT];
	int err = msg_worker_counters(domain->worker, counters);

	if (err)
		braid_warn("cannot read the NIC's counters: %s", strerror(-err));
	else
		device_print_counters(counters, msg_shm_counter_names,
				      msg_worker_shm_counters(domain->worker),
				      MSG_SHM_COUNTER_COUNT);
}
