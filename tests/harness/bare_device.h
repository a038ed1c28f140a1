/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * For tests of the driver and the device: one ucontext, CQ and QP, opened directly through the
 * uverbs back end with no provider above them. Each function asserts success.
 */
#ifndef BRAID_TESTS_HARNESS_BARE_DEVICE_H
#define BRAID_TESTS_HARNESS_BARE_DEVICE_H

#include <sys/types.h>

#include "libbraid/device/uverbs.h"
#include "tests/harness/pages.h"

/* The depth of the CQ and of both work queues. */
#define DEPTH 64

static const struct braid_backend *const backend = &braid_uverbs_backend;

extern struct braid_error why;
extern struct braid_device_info info;
extern struct braid_device *device;
extern struct braid_rings cq, qp;
extern struct braid_address address;
extern const struct braid_qp_params qp_params;

/* Sets `info` to the first NIC. */
void find_nic(void);
/* Opens that NIC, and sets `device`, `cq`, `qp` and the QP's `address`. */
void open_queues(void);
void close_queues(void);

/* Maps private anonymous memory. */
uint8_t *new_memory(size_t size, int protection);
/* Registers an MR with every access right. */
struct braid_mr new_mr(const void *start, size_t length);

/* Reads one of the NIC's counters. */
uint64_t counter(enum braid_counter which);
/* Returns VmPin of this process. */
unsigned long pinned_kib(void);

/* These post one WQE, ring the doorbell, wait for the CQE, and return its status. */
int execute(struct braid_sqe wqe);
int write_to_self(const void *from, uint64_t from_key, void *to, uint64_t to_key, size_t length);

/* These wrap fork() and waitpid(). */
pid_t new_child(void);
int child_status(pid_t child);

/* Runs the shell command in the environment variable MEANWHILE if it is set, or else this one. */
void run_meanwhile(const char *command);

#endif
