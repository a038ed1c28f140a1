/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The status with which an operation of the message layer completes. It covers the NIC's statuses,
 * the layer's own, and those of collectives.
 */
#ifndef BRAID_LIBBRAID_MSG_STATUS_H
#define BRAID_LIBBRAID_MSG_STATUS_H

#include "collective/wire.h"
#include "uapi/braid_types.h"

#define MSG_STATUSES(X)                                                                     \
	X(TRUNCATED, "the message is longer than the receive buffer")                       \
	X(CANCELED, "the operation was canceled")                                           \
	X(CLOSED, "the endpoint was closed")                                                \
	X(NO_MESSAGE, "no such message has arrived")                                        \
	X(DEVICE_GONE,                                                                      \
	  "the NIC was reset, was unplugged, has stopped working or is a parent process's") \
	X(BAD_PACKET, "the peer broke the rules of the message protocol")

#define MSG_STATUS_ENUM(name, text) MSG_STATUS_##name,
#define MSG_STATUS_COLL_ENUM(name, text) MSG_STATUS_COLL_##name,

/*
 * The NIC's statuses come first and keep their values, so MSG_STATUS_OK is zero. The type is packed
 * into a byte because every operation and every unexpected message stores one.
 */
enum __attribute__((packed)) msg_status {
	/* clang-format off */
	BRAID_STATUSES(MSG_STATUS_ENUM)
	MSG_STATUSES(MSG_STATUS_ENUM)
	COLL_STATUSES(MSG_STATUS_COLL_ENUM)
	MSG_STATUS_UNKNOWN, /* the NIC or the switch gave a status that is not listed here */
	/* clang-format on */
};

#undef MSG_STATUS_ENUM
#undef MSG_STATUS_COLL_ENUM

/* Converts the status byte of a CQE. */
static inline enum msg_status msg_status_from_nic(uint8_t status)
{
	return likely(status < BRAID_STATUS_COUNT) ? (enum msg_status)status : MSG_STATUS_UNKNOWN;
}

enum msg_status msg_status_from_coll(enum coll_status status);

/* Accepts any number, because applications pass theirs to fi_cq_strerror(). */
const char *msg_status_text(int status);

#endif
