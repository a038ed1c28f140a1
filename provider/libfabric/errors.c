// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Translates a failed operation's status into the error number and the text that CQs and EQs
 * report.
 */
#include "provider/libfabric/objects.h"

int braid_fi_errno(enum msg_status status)
{
	switch (status) {
	case MSG_STATUS_TRUNCATED:
		return FI_ETRUNC;
	case MSG_STATUS_CANCELED:
		return FI_ECANCELED;
	case MSG_STATUS_NO_MESSAGE:
		return FI_ENOMSG;
	case MSG_STATUS_DEVICE_GONE:
		return FI_ENODEV;
	case MSG_STATUS_COLL_DISAGREED:
		return FI_EINVAL;
	case MSG_STATUS_COLL_NO_RESOURCES:
		return FI_ENOSPC;
	case MSG_STATUS_COLL_BAD_BUFFER:
	case MSG_STATUS_LOCAL_ACCESS:
		return FI_EFAULT;
	case MSG_STATUS_UNREACHABLE:
		return FI_ENETUNREACH;
	case MSG_STATUS_COLL_NO_SWITCH:
	case MSG_STATUS_COLL_NOT_REJOINED:
	case MSG_STATUS_NEVER_ANSWERED:
		return FI_EHOSTUNREACH;
	case MSG_STATUS_STOPPED_ANSWERING:
		return FI_ETIMEDOUT;
	case MSG_STATUS_LARGE_LOST:
		return FI_EMSGSIZE;
	case MSG_STATUS_COLL_LEFT:
	case MSG_STATUS_COLL_LOST:
	case MSG_STATUS_COLL_INTERRUPTED:
	case MSG_STATUS_REMOTE_GONE:
	case MSG_STATUS_REMOTE_CLOSED:
		return FI_ECONNRESET;
	case MSG_STATUS_COLL_RANK_TAKEN:
	case MSG_STATUS_COLL_REVOKED:
	case MSG_STATUS_COLL_WRONG_KEY:
	case MSG_STATUS_KEY_REQUIRED:
	case MSG_STATUS_REMOTE_NO_KEY:
	case MSG_STATUS_WRONG_KEY:
	case MSG_STATUS_REMOTE_JOB:
	case MSG_STATUS_REMOTE_ACCESS:
		return FI_EACCES;
	case MSG_STATUS_REMOTE_ABORTED:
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

bool braid_fi_has_error_buffer(uint32_t version, const void *data, size_t size)
{
	return version >= FI_VERSION(1, 5) && data && size;
}

void braid_fi_give_error_data(uint32_t version, void *bytes, size_t length, void **data,
			      size_t *size)
{
	if (braid_fi_has_error_buffer(version, *data, *size)) {
		*size = min_u64(*size, length);
		memmove(*data, bytes, *size);
		return;
	}
	*data = bytes;
	if (version >= FI_VERSION(1, 5))
		*size = length;
}

void braid_fi_give_error_text(uint32_t version, const char *text, void **data, size_t *size)
{
	if (braid_fi_has_error_buffer(version, *data, *size)) {
		*size = strlen(braid_fi_give_text(text, *data, *size)) + 1;
		return;
	}
	/*
	 * The provider's own text is returned with a size of zero. Otherwise an application that
	 * reuses the entry would pass that text back as its buffer.
	 */
	*data = (void *)text;
	if (version >= FI_VERSION(1, 5))
		*size = 0;
}
