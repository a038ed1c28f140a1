// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Sends numbered messages between two SRD QPs, and counts those that overtook an earlier one.
 *
 *   cc -o srd srd.c -lbraid-verbs -libverbs
 *   braid-run --faults drop=2%,reorder=10% ./srd
 */
#include <err.h>
#include <errno.h>
#include <infiniband/braiddv.h>
#include <stdio.h>

#define MESSAGES 256
#define MESSAGE_SIZE 2048
#define QKEY 0x1234
#define PORT 1

struct side {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	union ibv_gid gid;
	struct {
		unsigned int number;
		char padding[MESSAGE_SIZE - sizeof(unsigned int)];
	} messages[MESSAGES];
};

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "cannot %s", what);
	return object;
}

static void check(int error, const char *what)
{
	errno = error;
	if (error)
		err(1, "cannot %s", what);
}

static void move_to(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = PORT, .qkey = QKEY };

	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), "modify the QP");
}

static void open_side(struct ibv_device *device, struct side *side)
{
	struct ibv_context *context = need(ibv_open_device(device), "open the device");
	struct braiddv_qp_init_attr srd = { .driver_qp_type = BRAIDDV_QP_DRIVER_TYPE_SRD };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_DRIVER,
		.cap = { .max_send_wr = MESSAGES, .max_recv_wr = MESSAGES },
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	side->pd = attr.pd = need(ibv_alloc_pd(context), "allocate a PD");
	side->cq = need(ibv_create_cq(context, MESSAGES, NULL, NULL, 0), "create a CQ");
	side->mr = need(ibv_reg_mr(side->pd, side->messages, sizeof(side->messages),
				   IBV_ACCESS_LOCAL_WRITE),
			"register memory");
	attr.send_cq = attr.recv_cq = side->cq;
	side->qp = need(braiddv_create_qp_ex(context, &attr, &srd, sizeof(srd)),
			"create an SRD QP");
	move_to(side->qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move_to(side->qp, IBV_QPS_RTR, 0);
	move_to(side->qp, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	if (ibv_query_gid(context, PORT, 0, &side->gid))
		errx(1, "cannot read the GID");
}

static void post_receives(struct side *side)
{
	for (unsigned int i = 0; i < MESSAGES; i++) {
		struct ibv_sge sge = { (uintptr_t)&side->messages[i], MESSAGE_SIZE,
				       side->mr->lkey };
		struct ibv_recv_wr wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 }, *bad;

		check(ibv_post_recv(side->qp, &wr, &bad), "post a receive");
	}
}

/* The peer's GID and QPN are its whole address. */
static void post_sends(struct side *side, union ibv_gid gid, uint32_t qpn)
{
	struct ibv_ah_attr attr = { .is_global = 1, .grh.dgid = gid, .port_num = PORT };
	struct ibv_ah *ah = need(ibv_create_ah(side->pd, &attr), "create an address handle");
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);

	ibv_wr_start(qp);
	for (unsigned int i = 0; i < MESSAGES; i++) {
		side->messages[i].number = i;
		ibv_wr_send(qp);
		ibv_wr_set_ud_addr(qp, ah, qpn, QKEY);
		ibv_wr_set_sge(qp, side->mr->lkey, (uintptr_t)&side->messages[i], MESSAGE_SIZE);
	}
	check(ibv_wr_complete(qp), "post the sends");
}

static bool poll_one(const struct side *side, struct ibv_wc *wc)
{
	int count = ibv_poll_cq(side->cq, 1, wc);

	if (count < 0)
		errx(1, "cannot poll the CQ");
	if (count && wc->status != IBV_WC_SUCCESS)
		errx(1, "a WR failed: %s", ibv_wc_status_str(wc->status));
	return count;
}

int main(void)
{
	struct ibv_device **devices = need(ibv_get_device_list(NULL), "list the devices");
	unsigned int sent = 0, received = 0, oldest_missing = 0, early = 0;
	static struct side sender, receiver;
	bool arrived[MESSAGES + 1] = { false };
	struct ibv_wc wc;

	if (!devices[0])
		errx(1, "there is no RDMA device (use braid-run)");
	open_side(devices[0], &sender);
	open_side(devices[0], &receiver);
	ibv_free_device_list(devices);
	post_receives(&receiver);
	post_sends(&sender, receiver.gid, receiver.qp->qp_num);
	while (sent < MESSAGES || received < MESSAGES) {
		unsigned int number;

		sent += poll_one(&sender, &wc);
		if (!poll_one(&receiver, &wc))
			continue;
		number = receiver.messages[wc.wr_id].number;
		if (number >= MESSAGES || arrived[number])
			errx(1, "message %u is unexpected", number);
		arrived[number] = true;
		received++;
		early += number != oldest_missing;
		while (arrived[oldest_missing])
			oldest_missing++;
	}
	printf("%u messages arrived, %u of them before an earlier one\n", received, early);
	return 0;
}
