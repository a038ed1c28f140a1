/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Formats a NIC's completion statuses, counters and peers for users, as text and JSON. */
#ifndef BRAID_LIBBRAID_DEVICE_DESCRIBE_H
#define BRAID_LIBBRAID_DEVICE_DESCRIBE_H

#include "util/json.h"
#include "libbraid/device/backend.h"

extern const char *const braid_counter_names[BRAID_COUNTER_COUNT];

const char *device_status_text(int status);

/*
 * Prints the NIC's counters for FI_BRAID_STATS, and then count others. All lines go out in one
 * write, so that the ranks of a job do not mix their output.
 */
void device_print_counters(const uint64_t counters[BRAID_COUNTER_COUNT], const char *const *names,
			   const uint64_t *values, size_t count);

/* Adds "counters" and "peers" to the open JSON object. Adds nothing for a shared (PCI) NIC. */
void device_describe(struct braid_device *device, struct json *json);
void device_describe_peer(const struct braid_peer *peer, struct json *json);

#endif
