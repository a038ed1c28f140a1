/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Starts the plugin, and describes its one device, which stands for all the rails. */
#ifndef BRAID_PROVIDER_NCCL_PLUGIN_H
#define BRAID_PROVIDER_NCCL_PLUGIN_H

#include "libbraid/runtime/settings.h"
#include "provider/nccl/abi.h"

extern struct settings plugin_settings;

/* NCCL may call this many times, from several threads. */
enum nccl_result plugin_init(nccl_logger *logger);
bool plugin_takes_dmabufs(void);
int plugin_speed_mbps(void);

#endif
