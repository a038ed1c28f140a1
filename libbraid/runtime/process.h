/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The list of a process's open domains, and what fork(), exit() and braidctl do with them. */
#ifndef BRAID_LIBBRAID_RUNTIME_PROCESS_H
#define BRAID_LIBBRAID_RUNTIME_PROCESS_H

struct braid_domain;

/*
 * Installs the fork handlers. A front end calls this once, before it opens a domain. Handlers that
 * it has installed earlier run while every domain is locked. Returns 0 or -ENOMEM.
 */
int process_init(void);
/*
 * A front end calls this at exit. It shuts down the endpoints that are still open, waits until
 * they have drained, and prints the counters for FI_BRAID_STATS. The domains stay allocated.
 */
void process_exit(void);

/* The caller of the remaining functions holds no domain's lock. */

void process_add_domain(struct braid_domain *domain);
/* Also prints the domain's counters for FI_BRAID_STATS. */
void process_remove_domain(struct braid_domain *domain);
/* Calls async_progress_start() for every domain but one. */
void process_start_async_progress(const struct braid_domain *except);

#endif
