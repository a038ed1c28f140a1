/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The time that a run's traffic would take if its tightest bottleneck never idled. */
#ifndef BRAID_SIM_IDEAL_H
#define BRAID_SIM_IDEAL_H

#include "tools/braid-sim/traffic.h"

/* The result allows for slow links and random loss, but not for a link that fails. */
uint64_t ideal_time(const struct fabric *fabric, const struct stream *streams, size_t count);

#endif
