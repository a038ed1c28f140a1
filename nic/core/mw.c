// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Memory windows (MWs). An MW lets peers read part of an MR, through one QP and under a key of its
 * own. An MR can thus stay registered between transfers without staying open to the peers of
 * earlier transfers.
 */
#include "nic/core/internal.h"

/* The limit for the whole NIC. */
#define MAX_MWS 262144

struct mw {
	struct hash_node node;
	struct list qp_entry;
	struct qp *qp;
	uint64_t key;
	struct sge source;
	uint64_t length;
};

const size_t mw_size = sizeof(struct mw);

/* The user chooses MW keys, so the hash has a secret seed to prevent hash flooding. */
static uint64_t hash_mw(const struct qp *qp, uint64_t key)
{
	return mix64(mix64(qp->nic->hash_seed ^ qp->number) ^ key);
}

static struct mw *mw_find(const struct qp *qp, uint64_t key)
{
	uint64_t hash = hash_mw(qp, key);

	hash_for_each_match(node, &qp->nic->mws, hash) {
		struct mw *mw = container_of(node, struct mw, node);

		if (mw->qp == qp && mw->key == key)
			return mw;
	}
	return NULL;
}

static bool has_room(const struct qp *qp)
{
	return qp->mw_count < BRAID_MAX_MWS &&
	       quota_allows(qp->tenant->mw_count, qp->nic->mws.count, MAX_MWS);
}

enum braid_status mw_bind(struct qp *qp, const struct braid_sqe *sqe)
{
	struct sge source = qp_sge(qp, le64toh(sqe->local_key), le64toh(sqe->local_address), 0);
	uint64_t key = le64toh(sqe->remote_key), length = le64toh(sqe->length);
	struct mw *mw;

	if (!key || mw_find(qp, key))
		return BRAID_STATUS_INVALID;
	if (!sge_is_allowed(&qp->nic->mrs, &source, length))
		return BRAID_STATUS_LOCAL_ACCESS;
	mw = has_room(qp) ? pool_alloc(&qp->nic->mw_pool) : NULL;
	if (!mw)
		return BRAID_STATUS_NO_RESOURCES;
	*mw = (struct mw){ .qp = qp, .key = key, .source = source, .length = length };
	hash_insert(&qp->nic->mws, &mw->node, hash_mw(qp, key));
	list_append(&qp->mws, &mw->qp_entry);
	qp->mw_count++;
	qp->tenant->mw_count++;
	return BRAID_STATUS_OK;
}

static void mw_free(struct mw *mw)
{
	struct qp *qp = mw->qp;

	qp->nic->mws_freed++;
	qp->mw_count--;
	qp->tenant->mw_count--;
	hash_remove(&qp->nic->mws, &mw->node);
	list_remove(&mw->qp_entry);
	pool_free(&qp->nic->mw_pool, mw);
}

enum braid_status mw_invalidate(struct qp *qp, uint64_t key)
{
	struct mw *mw = mw_find(qp, key);

	if (!mw)
		return BRAID_STATUS_INVALID;
	mw_free(mw);
	return BRAID_STATUS_OK;
}

bool mw_is_bound(struct tx_op *op)
{
	const struct braid_nic *nic = op->qp->nic;

	if (op->mws_freed != nic->mws_freed && !mw_find(op->qp, op->mw_key))
		return false;
	op->mws_freed = nic->mws_freed;
	return true;
}

bool mw_translate(const struct qp *qp, uint64_t key, struct sge *sge, uint64_t length)
{
	const struct mw *mw = mw_find(qp, key);

	if (!mw || sge->address < mw->source.address ||
	    !range_fits(sge->address - mw->source.address, length, mw->length))
		return false;
	sge->key = mw->source.key;
	sge->access = mw->source.access;
	return true;
}

void mws_drop(struct qp *qp)
{
	list_for_each(struct mw, mw, &qp->mws, qp_entry)
		mw_free(mw);
}
