/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Bundles: short buffered sends that share one packet, and so one WQE, frame and CQE. A bundle is
 * posted with its first message, and grows for as long as the soft NIC defers its doorbell. So the
 * NIC's own timer bounds the wait, even if the application never calls again.
 */
#ifndef BRAID_LIBBRAID_MSG_BUNDLE_H
#define BRAID_LIBBRAID_MSG_BUNDLE_H

#include "libbraid/msg/rx.h"
#include "libbraid/msg/wire.h"

/* Returns whether a message of this length should begin a bundle. */
bool msg_bundle_can_begin(const struct msg_peer *peer, uint64_t length);
/*
 * Adds a message to the peer's bundle, if that is the QP's latest WQE and the NIC has not read it.
 * The caller has checked the credit. The send of the bundle's first message reports any failure.
 */
bool msg_bundle_append(struct msg_peer *peer, uint8_t flags,
		       const struct msg_wire_envelope *envelope, const void *data);

enum msg_rx_result msg_on_bundle(struct msg_peer *peer, const struct msg_rx_packet *packet);

#endif
