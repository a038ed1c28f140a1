/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* One context and queue pair on the PCI back end, with no provider above them. */
#ifndef BRAID_TESTS_BARE_DEVICE_H
#define BRAID_TESTS_BARE_DEVICE_H

#include <sys/types.h>

#include "provider/device/uverbs.h"
#include "tests/programs/harness/pages.h"

#define DEPTH 64

static const struct braid_backend *const backend = &braid_uverbs_backend;

extern struct braid_error why;
extern struct braid_device_info info;
extern struct braid_device *device;
extern struct braid_rings cq, qp;
extern struct braid_address address;
extern const struct braid_qp_params qp_params;

void find_nic(void);
void open_queues(void);
void close_queues(void);

uint8_t *new_memory(size_t size, int protection);
struct braid_region new_region(const void *start, size_t length);

uint64_t counter(enum braid_counter which);
unsigned long pinned_kib(void);

/* These wait for the operation, and return its status. */
int execute(struct braid_sqe request);
int write_to_self(const void *from, uint64_t from_key, void *to, uint64_t to_key, size_t length);

/* fork() and waitpid(), which must succeed. */
pid_t new_child(void);
int child_status(pid_t child);

/* Runs a shell command: the one in MEANWHILE, if the test names one there. */
void run_meanwhile(const char *command);

#endif
