// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The extended CQ calls, which read one completion at a time. */
#include "provider/verbs/objects.h"

#define from_ex(cq) container_of(cq, struct braid_cq, ex)

#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

static int next_poll(struct ibv_cq_ex *ex)
{
	struct braid_cq *cq = from_ex(ex);
	int count = braid_poll_cq(&cq->ibv, 1, &cq->current);

	if (count <= 0)
		return count ? -count : ENOENT;
	ex->wr_id = cq->current.wr_id;
	ex->status = cq->current.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	pthread_mutex_unlock(&from_ex(ex)->poll_lock);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int err;

	if (attr && attr->comp_mask)
		return EINVAL;
	pthread_mutex_lock(&from_ex(ex)->poll_lock);
	err = next_poll(ex);
	if (err)
		end_poll(ex);
	return err;
}

#define DEFINE_READER(type, field)                     \
	static type read_##field(struct ibv_cq_ex *ex) \
	{                                              \
		return from_ex(ex)->current.field;     \
	}

DEFINE_READER(enum ibv_wc_opcode, opcode)
DEFINE_READER(uint32_t, vendor_err)
DEFINE_READER(uint32_t, byte_len)
DEFINE_READER(__be32, imm_data)
DEFINE_READER(uint32_t, qp_num)
DEFINE_READER(uint32_t, src_qp)
DEFINE_READER(unsigned int, wc_flags)
DEFINE_READER(uint32_t, slid)
DEFINE_READER(uint8_t, sl)
DEFINE_READER(uint8_t, dlid_path_bits)

struct ibv_cq_ex *braid_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *ex;
	struct ibv_cq *cq;

	if (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS ||
	    attr->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS ||
	    (attr->comp_mask && attr->flags & ~KNOWN_FLAGS))
		return fail_with(EOPNOTSUPP);
	cq = braid_create_cq(context, (int)attr->cqe, attr->channel, (int)attr->comp_vector);
	if (!cq)
		return NULL;
	ex = &to_cq(cq)->ex;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	return ex;
}
