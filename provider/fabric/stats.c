// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_BRAID_STATS: the NIC's counters, when a domain closes or its process exits. */
#include <inttypes.h>
#include <stdio.h>

#include "provider/device/describe.h"
#include "provider/fabric/objects.h"

#define MAX_LINE 64

/*
 * In one write, so that the ranks of a job do not mix their lines. Without the
 * domain's lock, which a signal handler that calls exit() may be holding.
 */
void braid_fi_stats_print(struct braid_fi_domain *domain)
{
	uint64_t counters[BRAID_COUNTER_COUNT];
	char text[BRAID_COUNTER_COUNT * MAX_LINE];
	size_t used = 0;
	int err = msg_engine_counters(domain->engine, counters);

	if (err) {
		braid_warn("cannot read the NIC's counters: %s", strerror(-err));
		return;
	}
	for (size_t i = 0; i < BRAID_COUNTER_COUNT; i++)
		used += snprintf(text + used, MAX_LINE, "braid: %.32s=%" PRIu64 "\n",
				 braid_counter_names[i], counters[i]);
	fputs(text, stderr);
}
