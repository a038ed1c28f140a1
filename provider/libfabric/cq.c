// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Completion queues. For each worker of its endpoints, which reading it progresses, a CQ has a list
 * of the completed operations themselves, so it cannot overrun. The blocking calls are in cq_wait.c.
 */
#include <stdio.h>

#include "util/inet.h"
#include "provider/libfabric/name.h"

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

/* Returns a failure's text, which may be in the buffer. */
static const char *format_error(const struct braid_fi_worker *worker,
				const struct msg_completion *failure, char text[BRAID_ERROR_TEXT])
{
	char peer[BRAID_PEER_TEXT];

	if (!failure->peer.port)
		return msg_status_text(failure->status);
	snprintf(text, BRAID_ERROR_TEXT, "%s %s: %s", operation_text(failure->cq_flags),
		 msg_worker_format_peer(worker->base.worker, &failure->peer, peer),
		 msg_status_text(failure->status));
	/* MPI libraries report all of these as "internal error", so print the real cause. */
	if (failure->status != MSG_STATUS_TRUNCATED)
		braid_warn("%s", text);
	return text;
}

/*
 * Copies out successful completions, up to the first error. Every CQ format is a prefix of struct
 * fi_cq_tagged_entry, so one copy of entry_size bytes serves them all.
 */
static size_t take_successes(struct list *completions, size_t entry_size, void *entries,
			     size_t count, fi_addr_t *sources)
{
	size_t taken = 0;

	list_for_each(struct msg_completion, completion, completions, entry) {
		const struct fi_cq_tagged_entry entry = {
			.op_context = completion->context,
			.flags = flags_of(completion),
			.len = completion->length,
			.buf = completion->buf,
			.data = completion->data,
			.tag = completion->tag,
		};

		if (taken == count || braid_fi_is_error(completion))
			break;
		if (sources)
			sources[taken] = completion->source;
		memcpy(entries + taken++ * entry_size, &entry, entry_size);
		msg_completion_free(completion);
	}
	return taken;
}

/* Returns what a read gives if it could take nothing from this list. */
static ssize_t explain_no_entry(const struct braid_fi_worker *worker,
				const struct list *completions)
{
	struct msg_completion *next = list_first(completions, struct msg_completion, entry);
	char text[BRAID_ERROR_TEXT];

	if (!next)
		return -FI_EAGAIN;
	/*
	 * Open MPI 4.1 crashes on an error entry that has no context, but aborts the job cleanly if
	 * fi_cq_read() itself fails. So return the error number once, before -FI_EAVAIL.
	 */
	if (unlikely(next->no_context)) {
		next->no_context = false;
		format_error(worker, next, text);
		return -braid_fi_errno(next->status);
	}
	return braid_fi_is_error(next) ? -FI_EAVAIL : 0;
}

static always_inline ssize_t take_from(struct braid_fi_cq *cq, uint32_t index, void *entries,
				       size_t count, fi_addr_t *sources, bool progress)
{
	struct braid_fi_worker *worker = cq->domain->workers.all[index];
	struct list *completions = &cq->completions[index];
	ssize_t result;

	braid_fi_worker_lock(worker);
	/* If completions are already queued, return them without polling the NIC first. */
	if (progress && (!count || list_empty(completions)))
		msg_worker_progress(worker->base.worker);
	result = (ssize_t)take_successes(completions, cq->entry_size, entries, count, sources) ?:
			 explain_no_entry(worker, completions);
	braid_fi_worker_unlock(worker);
	return result;
}

/* Takes from the first worker that has something, and begins after it next time. */
static never_inline ssize_t take_from_any(struct braid_fi_cq *cq, uint32_t mask, void *entries,
					  size_t count, fi_addr_t *sources, bool progress)
{
	uint32_t first = __atomic_load_n(&cq->next_worker, __ATOMIC_RELAXED);
	ssize_t result = -FI_EAGAIN;

	for (uint32_t i = 0; i < BRAID_MAX_WORKERS && result == -FI_EAGAIN; i++) {
		uint32_t index = (first + i) % BRAID_MAX_WORKERS;

		if (!(mask & 1U << index))
			continue;
		result = take_from(cq, index, entries, count, sources, progress);
		__atomic_store_n(&cq->next_worker, index + 1, __ATOMIC_RELAXED);
	}
	return result;
}

ssize_t braid_fi_cq_take(struct braid_fi_cq *cq, void *entries, size_t count, fi_addr_t *sources,
			 bool progress)
{
	uint32_t mask = braid_fi_wait_mask(&cq->wait);

	if (unlikely(mask & (mask - 1)))
		return take_from_any(cq, mask, entries, count, sources, progress);
	return take_from(cq, __builtin_ctz(mask), entries, count, sources, progress);
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	return braid_fi_cq_take(cq_of(fid), entries, count, sources, true);
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
	return cq_readfrom(fid, entries, count, NULL);
}

/* The structure has grown over time and the application's may be shorter, so set each field. */
static void fill_err_entry(struct braid_fi_cq *cq, const struct braid_fi_worker *worker,
			   const struct msg_completion *failure, struct fi_cq_err_entry *entry)
{
	uint32_t version = cq->domain->fabric->fid.api_version;

	entry->op_context = failure->context;
	entry->flags = flags_of(failure);
	entry->len = failure->length;
	entry->buf = failure->buf;
	entry->data = failure->data;
	entry->tag = failure->tag;
	entry->olen = failure->overflow;
	entry->err = failure->status ? braid_fi_errno(failure->status) : FI_EADDRNOTAVAIL;
	entry->prov_errno = failure->status;
	if (version >= FI_VERSION(1, 20))
		((struct braid_fi_cq_err_entry *)entry)->src_addr =
			failure->source == MSG_UNKNOWN_SOURCE ? FI_ADDR_NOTAVAIL : failure->source;
	if (failure->status) {
		braid_fi_give_error_text(version, format_error(worker, failure, cq->error_data),
					 &entry->err_data, &entry->err_data_size);
	} else {
		const struct braid_address sender = braid_fi_reported_address(&failure->peer);
		bool has_buffer = braid_fi_has_error_buffer(version, entry->err_data,
							    entry->err_data_size);
		size_t size = min_u64(has_buffer ? entry->err_data_size : SIZE_MAX,
				      sizeof(cq->error_data));

		braid_fi_name_copy(cq->domain->addr_format, &sender, NULL, cq->error_data, &size);
		braid_fi_give_error_data(version, cq->error_data, size, &entry->err_data,
					 &entry->err_data_size);
	}
}

/* The workers share error_data, so this takes the locks of them all. */
static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct braid_fi_cq *cq = cq_of(fid);
	uint32_t mask = braid_fi_wait_mask(&cq->wait);
	ssize_t result = -FI_EAGAIN;

	if (!entry)
		return -FI_EINVAL;
	for_each_worker_in(i, mask)
		braid_fi_worker_lock(cq->domain->workers.all[i]);
	for_each_worker_in(i, mask) {
		struct msg_completion *next = list_first(&cq->completions[i], struct msg_completion,
							 entry);

		if (next && braid_fi_is_error(next)) {
			fill_err_entry(cq, cq->domain->workers.all[i], next, entry);
			msg_completion_free(next);
			result = 1;
			break;
		}
	}
	for_each_worker_in(i, mask)
		braid_fi_worker_unlock(cq->domain->workers.all[i]);
	return result;
}

static const char *cq_strerror(struct fid_cq *fid, int status, const void *err_data, char *buffer,
			       size_t size)
{
	/* The only error without a status is that of FI_SOURCE_ERR, whose err_data is a name. */
	if (!status && err_data)
		return braid_fi_give_text("the sender is not in the address vector", buffer, size);
	return braid_fi_give_text(err_data ?: msg_status_text(status), buffer, size);
}

static int cq_close(struct fid *fid)
{
	struct braid_fi_cq *cq = container_of(fid, struct braid_fi_cq, fid.fid);
	int err;

	braid_fi_lock(cq->domain);
	for_each_worker_in(i, cq->users ? 0 : cq->wait.mask) {
		list_for_each(struct msg_completion, completion, &cq->completions[i], entry)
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
	for (size_t i = 0; i < BRAID_MAX_WORKERS; i++)
		list_init(&cq->completions[i]);
	cq->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	err = braid_fi_wait_open(&cq->wait, &cq->domain->workers, attr->wait_obj);
	if (err) {
		free(cq);
		return err;
	}
	braid_fi_domain_get(cq->domain);
	*opened = &cq->fid;
	return 0;
}
