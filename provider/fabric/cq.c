// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Completion queues. Reading one is what moves its whole domain along. */
#include <stdio.h>

#include "lib/inet.h"
#include "provider/fabric/objects.h"

static struct braid_fi_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct braid_fi_cq, fid);
}

static uint64_t flags_of(const struct msg_completion *completion)
{
	return completion->label | (completion->has_data ? FI_REMOTE_CQ_DATA : 0) |
	       (completion->releases ? FI_MULTI_RECV : 0);
}

/* Copies out successes, up to the first failure. Each format is the start of the next. */
static size_t take_successes(struct braid_fi_cq *cq, void *entries, size_t count,
			     fi_addr_t *sources)
{
	size_t taken = 0;

	list_for_each(struct msg_completion, completion, &cq->completions, link) {
		const struct fi_cq_tagged_entry entry = {
			.op_context = completion->context,
			.flags = flags_of(completion),
			.len = completion->length,
			.buf = completion->place,
			.data = completion->data,
			.tag = completion->tag,
		};

		if (taken == count || completion->cause)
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
	const struct msg_completion *next;

	if (taken)
		return (ssize_t)taken;
	next = list_first(&cq->completions, struct msg_completion, link);
	if (!next)
		return -FI_EAGAIN;
	return next->cause ? -FI_EAVAIL : 0;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	struct braid_fi_cq *cq = cq_of(fid);
	ssize_t result;

	braid_fi_lock(cq->domain);
	/* What is here already need not wait for a look at the NIC. */
	if (!count || list_empty(&cq->completions))
		msg_engine_progress(cq->domain->engine);
	result = braid_fi_cq_take(cq, entries, count, sources);
	braid_fi_unlock(cq->domain);
	return result;
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
	return cq_readfrom(fid, entries, count, NULL);
}

static const char *name_operation(uint64_t label)
{
	if (label & FI_COLLECTIVE)
		return "collective with";
	if (label & FI_ATOMIC)
		return "atomic at";
	if (label & FI_RMA)
		return label & FI_READ ? "read from" : "write to";
	return label & FI_SEND ? "send to" : "receive from";
}

static const char *explain(struct braid_fi_cq *cq, const struct msg_completion *failure)
{
	char host[BRAID_HOST_TEXT];

	if (!failure->peer.port)
		return msg_cause_text(failure->cause);
	snprintf(cq->error_text, sizeof(cq->error_text), "%s %s: %s",
		 name_operation(failure->label), braid_format_host(&failure->peer, host),
		 msg_cause_text(failure->cause));
	/* MPI libraries reduce all of these to "internal error". */
	if (failure->cause != MSG_CAUSE_TRUNCATED)
		braid_warn("%s", cq->error_text);
	return cq->error_text;
}

/* Field by field, since the structure has grown, and the caller's may be the shorter. */
static void report_failure(struct braid_fi_cq *cq, const struct msg_completion *failure,
			   struct fi_cq_err_entry *entry)
{
	const char *text = explain(cq, failure);
	uint32_t version = cq->domain->fabric->fid.api_version;

	entry->op_context = failure->context;
	entry->flags = flags_of(failure);
	entry->len = failure->length;
	entry->buf = failure->place;
	entry->data = failure->data;
	entry->tag = failure->tag;
	entry->olen = failure->overflow;
	entry->err = braid_fi_errno(failure->cause);
	entry->prov_errno = failure->cause;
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
	next = list_first(&cq->completions, struct msg_completion, link);
	if (next && next->cause) {
		report_failure(cq, next, entry);
		msg_completion_free(next);
		result = 1;
	}
	braid_fi_unlock(cq->domain);
	return result;
}

static const char *cq_strerror(struct fid_cq *fid, int cause, const void *err_data, char *buffer,
			       size_t size)
{
	return braid_fi_give_text(err_data ?: msg_cause_text(cause), buffer, size);
}

static int cq_close(struct fid *fid)
{
	struct braid_fi_cq *cq = container_of(fid, struct braid_fi_cq, fid.fid);
	int err;

	braid_fi_lock(cq->domain);
	if (!cq->users) {
		list_for_each(struct msg_completion, completion, &cq->completions, link)
			msg_completion_free(completion);
	}
	braid_fi_unlock(cq->domain);
	err = braid_fi_domain_release(cq->domain, &cq->users);
	if (err)
		return err;
	braid_fi_wait_close(cq->domain, &cq->wait);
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
		return -FI_EBADFLAGS;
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
	err = braid_fi_wait_open(cq->domain, &cq->wait, attr->wait_obj);
	if (err) {
		free(cq);
		return err;
	}
	braid_fi_domain_hold(cq->domain);
	*opened = &cq->fid;
	return 0;
}
