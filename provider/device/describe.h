/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A NIC's statuses, counters and peers, as users are shown them. */
#ifndef BRAID_DEVICE_DESCRIBE_H
#define BRAID_DEVICE_DESCRIBE_H

#include "lib/json.h"
#include "provider/device/backend.h"

extern const char *const braid_counter_names[BRAID_COUNTER_COUNT];

const char *device_status_text(int status);

/* Adds "counters" and "peers" to an object, for a NIC that is the process's own. */
void device_describe(struct braid_device *device, struct json *json);
void device_describe_peer(const struct braid_peer *peer, struct json *json);

#endif
