/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The baseline: a model of DCTCP (RFC 8257), on one path. It acknowledges every packet, and finds
 * losses as SACK and RACK do. Its packets are as long as Braid's, so that the same ideal applies.
 */
#ifndef BRAID_SIM_DCTCP_H
#define BRAID_SIM_DCTCP_H

#include "tools/braid-sim/traffic.h"

/*
 * Writes on the stream's connection, which the first write opens by taking over the links of both
 * hosts. A host may be the source of only one stream, and all its writes must have one size.
 */
void dctcp_write(struct traffic *traffic, struct stream *stream, uint64_t size);

/* Adds the packets and timeouts of the connection that this host sends on, if there is one. */
void dctcp_add_counters(const struct host *host, struct braid_transport_counters *sum);

#endif
