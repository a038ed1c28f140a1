// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Converts the statuses of collectives, and gives every status its text. */
#include "libbraid/msg/status.h"

#include "libbraid/device/describe.h"

enum msg_status msg_status_from_coll(enum coll_status status)
{
#define FROM_COLL(name, text) [COLL_##name] = MSG_STATUS_COLL_##name,
	static const enum msg_status statuses[] = { COLL_STATUSES(FROM_COLL) };
#undef FROM_COLL

	if (status == COLL_OK)
		return MSG_STATUS_OK;
	return status < ARRAY_SIZE(statuses) ? statuses[status] : MSG_STATUS_UNKNOWN;
}

const char *msg_status_text(int status)
{
#define MSG_CASE(name, text)    \
	case MSG_STATUS_##name: \
		return text;
#define COLL_CASE(name, text) MSG_CASE(COLL_##name, text)

	switch (status) {
		MSG_STATUSES(MSG_CASE)
		COLL_STATUSES(COLL_CASE)
	default:
		return device_status_text(status);
	}
#undef MSG_CASE
#undef COLL_CASE
}
