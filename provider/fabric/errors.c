// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* How completion queues and event queues tell of a failure: its error number and its text. */
#include "collective/wire.h"
#include "provider/fabric/objects.h"

int braid_fi_errno(uint8_t cause)
{
	switch (cause) {
	case MSG_CAUSE_TRUNCATED:
		return FI_ETRUNC;
	case MSG_CAUSE_CANCELED:
		return FI_ECANCELED;
	case MSG_CAUSE_NO_MESSAGE:
		return FI_ENOMSG;
	case MSG_CAUSE_DEVICE_GONE:
		return FI_ENODEV;
	case MSG_CAUSE_COLLECTIVE + COLL_DISAGREED:
		return FI_EINVAL;
	case MSG_CAUSE_COLLECTIVE + COLL_NO_ROOM:
		return FI_ENOSPC;
	case MSG_CAUSE_COLLECTIVE + COLL_NOT_LENT:
	case BRAID_STATUS_LOCAL_ACCESS:
		return FI_EFAULT;
	case BRAID_STATUS_UNREACHABLE:
		return FI_ENETUNREACH;
	case MSG_CAUSE_COLLECTIVE + COLL_NO_SWITCH:
	case BRAID_STATUS_NEVER_ANSWERED:
		return FI_EHOSTUNREACH;
	case BRAID_STATUS_STOPPED_ANSWERING:
		return FI_ETIMEDOUT;
	case BRAID_STATUS_LARGE_LOST:
		return FI_EMSGSIZE;
	case MSG_CAUSE_COLLECTIVE + COLL_LEFT:
	case MSG_CAUSE_COLLECTIVE + COLL_LOST:
	case MSG_CAUSE_COLLECTIVE + COLL_STOPPED:
	case MSG_CAUSE_COLLECTIVE + COLL_UNKNOWN:
	case BRAID_STATUS_REMOTE_GONE:
		return FI_ECONNRESET;
	case MSG_CAUSE_COLLECTIVE + COLL_RANK_TAKEN:
	case MSG_CAUSE_COLLECTIVE + COLL_REVOKED:
	case BRAID_STATUS_REMOTE_JOB:
	case BRAID_STATUS_REMOTE_ACCESS:
		return FI_EACCES;
	case BRAID_STATUS_REMOTE_ABORTED:
		return FI_ECONNABORTED;
	default:
		return FI_EIO;
	}
}

const char *braid_fi_give_text(const char *text, char *buffer, size_t size)
{
	size_t length;

	if (!buffer || !size)
		return text;
	length = strnlen(text, size - 1);
	memmove(buffer, text, length);
	buffer[length] = '\0';
	return buffer;
}

void braid_fi_give_error_text(uint32_t version, const char *text, void **data, size_t *size)
{
	if (version >= FI_VERSION(1, 5) && *size && *data) {
		*size = strlen(braid_fi_give_text(text, *data, *size)) + 1;
		return;
	}
	/* Lent text has no size, or an entry that is reused would offer it as the caller's own. */
	*data = (void *)text;
	if (version >= FI_VERSION(1, 5))
		*size = 0;
}
