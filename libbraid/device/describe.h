/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Formats a NIC's completion statuses, counters and peers for users, as text and JSON. */
#ifndef BRAID_LIBBRAID_DEVICE_DESCRIBE_H
#define BRAID_LIBBRAID_DEVICE_DESCRIBE_H

#include "util/json.h"
#include "libbraid/device/backend.h"

extern const char *const braid_counter_names[BRAID_COUNTER_COUNT];

const char *device_status_text(int status);

/* Adds "counters" and "peers" to the open JSON object. Adds nothing for a shared (PCI) NIC. */
void device_describe(struct braid_device *device, struct json *json);
void device_describe_peer(const struct braid_peer *peer, struct json *json);

#endif
