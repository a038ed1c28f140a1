// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Completion queues. Reading one progresses its whole domain. A CQ is a list of the completed
 * operations themselves, so it cannot overrun. The blocking calls are in cq_wait.c.
 */
#include <stdio.h>

#include "util/inet.h"
#include "provider/libfabric/objects.h"

static struct braid_fi_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct braid_fi_cq, fid);
}

static uint64_t flags_of(const struct msg_completion *completion)
{
	return completion->cq_flags | (completion->has_data ? FI_REMOTE_CQ_DATA : 0) |
	       (completion->releases ? FI_MULTI_RECV : 0);
}

static const char *operation_text(uint64_t cq_flags)
{
	if (cq_flags & FI_COLLECTIVE)
		return "collective with";
	if (cq_flags & FI_ATOMIC)
		return "atomic at";
	if (cq_flags & FI_RMA)
		return cq_flags & FI_READ ? "read from" : "write to";
	return cq_flags & FI_SEND ? "send to" : "receive from";
}

/* Returns a failure's text, which lasts until the next failure on this CQ is formatted. */
static const char *format_error(struct braid_fi_cq *cq, const struct msg_completion *failure)
{
	braid_fi_assert_locked(cq->domain);
	char host[BRAID_SOCKADDR_TEXT];

	if (!failure->peer.port)
		return msg_status_text(failure->status);
	snprintf(cq->error_text, sizeof(cq->error_text), "%s %s: %s",
		 operation_text(failure->cq_flags), braid_format_sockaddr(&failure->peer, host),
		 msg_status_text(failure->status));
	/* MPI libraries report all of these as "internal error", so print the real cause. */
	if (failure->status != MSG_STATUS_TRUNCATED)
		braid_warn("%s", cq->error_text);
	return cq->error_text;
}

/*
 * Copies out successful completions, up to the first failure. Every CQ format is a prefix of struct
 * fi_cq_tagged_entry, so one copy of entry_size bytes serves them all.
 */
static size_t take_successes(struct braid_fi_cq *cq, void *entries, size_t count,
			     fi_addr_t *sources)
{
	size_t taken = 0;

	braid_fi_assert_locked(cq->domain);
	list_for_each(struct msg_completion, completion, &cq->completions, entry) {
		const struct fi_cq_tagged_entry entry = {
			.op_context = completion->context,
			.flags = flags_of(completion),
			.len = completion->length,
			.buf = completion->buf,
			.data = completion->data,
			.tag = completion->tag,
		};

		if (taken == count || completion->status)
			break;
		if (sources)
			sources[taken] = completion->source;
		memcpy(entries + taken++ * cq->entry_size, &entry, cq->entry_size);
		msg_completion_free(completion);
	}
	return taken;
}

ssize_t braid_fi_cq_take(struct braid_fi_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
	size_t taken = take_successes(cq, entries, count, sources);
	struct msg_completion *next;

	if (taken)
		return (ssize_t)taken;
	next = list_first(&cq->completions, struct msg_completion, entry);
	if (!next)
		return -FI_EAGAIN;
	/*
	 * Open MPI 4.1 crashes on an error entry that has no context, but aborts the job cleanly if
	 * fi_cq_read() itself fails. So return the error number once, before -FI_EAVAIL.
	 */
	if (unlikely(next->no_context)) {
		next->no_context = false;
		format_error(cq, next);
		return -braid_fi_errno(next->status);
	}
	return next->status ? -FI_EAVAIL : 0;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	struct braid_fi_cq *cq = cq_of(fid);
	ssize_t result;

	braid_fi_lock(cq->domain);
	/* If completions are already queued, return them without polling the NIC first. */
	if (!count || list_empty(&cq->completions))
		msg_worker_progress(cq->domain->worker);
	result = braid_fi_cq_take(cq, entries, count, sources);
	braid_fi_unlock(cq->domain);
	return result;
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
	return cq_readfrom(fid, entries, count, NULL);
}

/* The structure has grown over time and the application's may be shorter, so set each field. */
static void fill_err_entry(struct braid_fi_cq *cq, const struct msg_completion *failure,
			   struct fi_cq_err_entry *entry)
{
	const char *text = format_error(cq, failure);
	uint32_t version = cq->domain->fabric->fid.api_version;

	entry->op_context = failure->context;
	entry->flags = flags_of(failure);
	entry->len = failure->length;
	entry->buf = failure->buf;
	entry->data = failure->data;
	entry->tag = failure->tag;
	entry->olen = failure->overflow;
	entry->err = braid_fi_errno(failure->status);
	entry->prov_errno = failure->status;
	if (version >= FI_VERSION(1, 20))
		((struct braid_fi_cq_err_entry *)entry)->src_addr = failure->source;
	braid_fi_give_error_text(version, text, &entry->err_data, &entry->err_data_size);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct braid_fi_cq *cq = cq_of(fid);
	struct msg_completion *next;
	ssize_t result = -FI_EAGAIN;

	if (!entry)
		return -FI_EINVAL;
	braid_fi_lock(cq->domain);
	next = list_first(&cq->completions, struct msg_completion, entry);
	if (next && next->status) {
		fill_err_entry(cq, next, entry);
		msg_completion_free(next);
		result = 1;
	}
	braid_fi_unlock(cq->domain);
	return result;
}

static const char *cq_strerror(struct fid_cq *fid, int status, const void *err_data, char *buffer,
			       size_t size)
{
	return braid_fi_give_text(err_data ?: msg_status_text(status), buffer, size);
}

static int cq_close(struct fid *fid)
{
	struct braid_fi_cq *cq = container_of(fid, struct braid_fi_cq, fid.fid);
	int err;

	braid_fi_lock(cq->domain);
	if (!cq->users) {
		list_for_each(struct msg_completion, completion, &cq->completions, entry)
			msg_completion_free(completion);
	}
	braid_fi_unlock(cq->domain);
	err = braid_fi_domain_put(cq->domain, &cq->users);
	if (err)
		return err;
	braid_fi_wait_close(&cq->wait);
	free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = CLOSE_AND_CONTROL(cq_close, braid_fi_cq_control);

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = braid_fi_cq_sread,
	.sreadfrom = braid_fi_cq_sreadfrom,
	.signal = braid_fi_cq_signal,
	.strerror = cq_strerror,
};

static const size_t entry_sizes[] = {
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

int braid_fi_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **opened,
		     void *context)
{
	struct braid_fi_cq *cq;
	int err;

	if (!attr || (size_t)attr->format >= ARRAY_SIZE(entry_sizes))
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return REFUSE_FLAGS(attr->flags);
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid.fid = (struct fid){ FI_CLASS_CQ, context, &cq_fid_ops };
	cq->fid.ops = &cq_ops;
	cq->domain = container_of(fid, struct braid_fi_domain, fid);
	cq->entry_size = entry_sizes[attr->format];
	list_init(&cq->completions);
	cq->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	err = braid_fi_wait_open(&cq->wait, &cq->domain->base, attr->wait_obj);
	if (err) {
		free(cq);
		return err;
	}
	braid_fi_domain_get(cq->domain);
	*opened = &cq->fid;
	return 0;
}
