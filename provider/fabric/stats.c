// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* FI_BRAID_STATS: the NIC's counters, when a domain closes or its process exits. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "provider/fabric/objects.h"

#define MAX_LINE 64

static const char *const counter_names[] = {
#define COUNTER_NAME(name) #name,
	BRAID_COUNTERS(COUNTER_NAME)
#undef COUNTER_NAME
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list enrolled = { &enrolled, &enrolled };

/* In one write, so that the ranks of a job do not mix their lines. */
static void print_counters(struct braid_fi_domain *domain)
{
	uint64_t counters[BRAID_COUNTER_COUNT];
	char text[BRAID_COUNTER_COUNT * MAX_LINE];
	size_t used = 0;
	int err;

	braid_fi_lock(domain);
	err = msg_engine_counters(domain->engine, counters);
	braid_fi_unlock(domain);
	if (err) {
		braid_warn("cannot read the NIC's counters: %s", strerror(-err));
		return;
	}
	for (size_t i = 0; i < BRAID_COUNTER_COUNT; i++)
		used += snprintf(text + used, MAX_LINE, "braid: %.32s=%" PRIu64 "\n",
				 counter_names[i], counters[i]);
	fputs(text, stderr);
}

static void report(struct braid_fi_domain *domain)
{
	/* A forked child has the list, but not the NIC. */
	if (!list_empty(&domain->stats_link) && domain->opener == getpid())
		print_counters(domain);
	list_remove(&domain->stats_link);
}

void braid_fi_stats_enrol(struct braid_fi_domain *domain)
{
	domain->opener = getpid();
	pthread_mutex_lock(&lock);
	list_append(&enrolled, &domain->stats_link);
	pthread_mutex_unlock(&lock);
}

void braid_fi_stats_report(struct braid_fi_domain *domain)
{
	pthread_mutex_lock(&lock);
	report(domain);
	pthread_mutex_unlock(&lock);
}

void braid_fi_stats_report_all(void)
{
	pthread_mutex_lock(&lock);
	list_for_each(struct braid_fi_domain, domain, &enrolled, stats_link)
		report(domain);
	pthread_mutex_unlock(&lock);
}
