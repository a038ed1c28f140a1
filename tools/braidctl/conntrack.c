// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * braidctl doctor's check of netfilter's connection-tracking table. Each path is a UDP flow of its
 * own, and once the table is full the kernel drops the packets of new flows, whoever sends them.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "nic/link/link.h"
#include "tools/braidctl/doctor.h"

/* Packets go to the peer's listening port, so a path's two directions are separate flows. */
#define ENTRIES_PER_PATH 2
#define NEARLY_FULL_PERCENT 90

#define HINT                                                                                     \
	"(raise net.netfilter.nf_conntrack_max with sysctl, exempt the range of FI_BRAID_PORTS " \
	"with a notrack rule, or lower FI_BRAID_PATHS)"

/* Gives zero if the nf_conntrack module is not loaded. */
static uint64_t read_sysctl(const char *name)
{
	return strtoull(read_line("/proc/sys/net/netfilter/%s", name), NULL, 10);
}

/*
 * Leaves out each peer's first path, since the size of the job is unknown. With enough peers, any
 * FI_BRAID_PATHS above 1 uses up the budget. check_provider() reports a bad value.
 */
static uint64_t entries_per_rank(void)
{
	const char *setting = getenv("FI_BRAID_PATHS");
	struct braid_error error;
	uint32_t paths;

	if (setting && !braid_parse_paths(setting, &paths, &error) && paths == 1)
		return 0;
	return (uint64_t)ENTRIES_PER_PATH * BRAID_PATH_BUDGET;
}

void check_conntrack(struct doctor *doctor, json_object *object)
{
	uint64_t count = read_sysctl("nf_conntrack_count"), max = read_sysctl("nf_conntrack_max");
	uint64_t cpus = sysconf(_SC_NPROCESSORS_ONLN), needed = cpus * entries_per_rank();

	/* A PCI NIC's packets pass through the host's table, and never through the guest's. */
	if (doctor->uses_pci)
		return;
	put_number(object, "conntrack_count", count);
	put_number(object, "conntrack_max", max);
	/* The kernel takes a maximum of zero as no limit. */
	if (!count || !max)
		return;
	if (count * 100 >= max * NEARLY_FULL_PERCENT)
		add_finding(doctor, false,
			    "the connection-tracking table is nearly full, with %" PRIu64
			    " of %" PRIu64
			    " entries, and a full one drops the packets of new flows " HINT,
			    count, max);
	else if (max - count < needed)
		add_finding(doctor, false,
			    "the connection-tracking table has room for %" PRIu64 " more entries, "
			    "but one busy rank for each CPU could need %" PRIu64
			    ", and more with many peers " HINT,
			    max - count, needed);
}

void show_conntrack(json_object *result)
{
	uint64_t count = get_number(result, "conntrack_count");
	uint64_t max = get_number(result, "conntrack_max");

	if (count && max)
		printf("Connection tracking uses %" PRIu64 " of %" PRIu64 " entries.\n", count,
		       max);
	else if (count)
		printf("Connection tracking uses %" PRIu64 " entries, and has no limit.\n", count);
	else if (json_object_object_get(result, "conntrack_count"))
		puts("Connection tracking is fine: nothing is tracked.");
}
