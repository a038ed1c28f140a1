/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Starts the plugin, and describes the devices that NCCL sees. */
#ifndef BRAID_PROVIDER_NCCL_PLUGIN_H
#define BRAID_PROVIDER_NCCL_PLUGIN_H

#include "libbraid/runtime/settings.h"
#include "provider/nccl/abi.h"

/*
 * Each device stands for all the rails, and has an equal share of their speed. NCCL opens channels by
 * device, and the two that it gives to one would leave most workers idle. Ranks must agree on this.
 */
#define NCCL_DEVICES 4

extern struct settings plugin_settings;
extern bool plugin_serves_rccl;

/* NCCL may call this many times, from several threads. */
enum nccl_result plugin_init(nccl_logger *logger);
bool plugin_takes_dmabufs(void);
char *plugin_device_name(int device);
int plugin_speed_mbps(void);

#endif
