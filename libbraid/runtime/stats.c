// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_BRAID_STATS: prints the NIC's counters when a domain closes or its process exits. */
#include <inttypes.h>
#include <stdio.h>

#include "libbraid/device/describe.h"
#include "libbraid/runtime/domain.h"
#include "util/log.h"

#define MAX_LINE 64

static size_t format_line(char *line, const char *name, uint64_t value)
{
	return snprintf(line, MAX_LINE, "braid: %.32s=%" PRIu64 "\n", name, value);
}

/*
 * All lines go out in one write, so that the ranks of a job do not mix their output. The domain's
 * lock is not taken, because a signal handler that calls exit() may have interrupted its holder.
 */
void braid_domain_print_stats(struct braid_domain *domain)
{
	uint64_t counters[BRAID_COUNTER_COUNT];
	char text[(BRAID_COUNTER_COUNT + MSG_SHM_COUNTER_COUNT) * MAX_LINE];
	size_t used = 0;
	int err = msg_worker_counters(domain->worker, counters);

	if (err) {
		braid_warn("cannot read the NIC's counters: %s", strerror(-err));
		return;
	}
	for (size_t i = 0; i < BRAID_COUNTER_COUNT; i++)
		used += format_line(text + used, braid_counter_names[i], counters[i]);
	for (size_t i = 0; i < MSG_SHM_COUNTER_COUNT; i++)
		used += format_line(text + used, msg_shm_counter_names[i],
				    msg_worker_shm_counters(domain->worker)[i]);
	fputs(text, stderr);
}
