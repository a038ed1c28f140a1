// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * On each device, makes every call that rdma_core.c installs or that the front replaces, so that a
 * misplaced operation shows. It prints the path of the libibverbs that ran, and then each device.
 */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))
#define QKEY 0x11111111
#define TEXT "every call"

struct datagram {
	struct ibv_grh grh;
	char text[sizeof(TEXT)];
};

static void check_port(struct ibv_context *context, union ibv_gid *gid)
{
	/* Linking to this private call would tie the program to one release. */
	int (*query_gid_type)(struct ibv_context *, uint8_t, unsigned int,
			      int *) = dlsym(RTLD_DEFAULT, "ibv_query_gid_type");
	struct ibv_gid_entry entry, table[4];
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	__be16 pkey;
	int type;

	CHECK(!ibv_query_device_ex(context, NULL, &device));
	CHECK(device.orig_attr.node_guid == ibv_get_device_guid(context->device));
	CHECK(!ibv_query_port(context, 1, &port) && port.state == IBV_PORT_ACTIVE);
	CHECK(!ibv_query_gid(context, 1, 0, gid));
	CHECK(query_gid_type && !query_gid_type(context, 1, 0, &type) && !type);
	CHECK(!ibv_query_gid_ex(context, 1, 0, &entry, 0));
	CHECK(!memcmp(entry.gid.raw, gid->raw, sizeof(gid->raw)));
	CHECK(entry.gid_type == IBV_GID_TYPE_IB && !entry.ndev_ifindex && entry.port_num == 1);
	CHECK(ibv_query_gid_table(context, table, 4, 0) == 1);
	CHECK(!memcmp(table[0].gid.raw, gid->raw, sizeof(gid->raw)));
	CHECK(!ibv_query_pkey(context, 1, 0, &pkey) && pkey == 0xffff);
	CHECK(!ibv_get_pkey_index(context, 1, pkey));

	CHECK(ibv_query_gid(context, 1, port.gid_tbl_len, &entry.gid) == -1);
	CHECK(ibv_query_gid_ex(context, 2, 0, &entry, 0) == EINVAL);
	CHECK(ibv_query_gid_ex(context, 1, 0, &entry, 1) == EINVAL);
	CHECK(ibv_query_gid_table(context, table, 0, 0) == -EINVAL);
	CHECK(ibv_query_pkey(context, 1, port.pkey_tbl_len, &pkey) == -1);
	CHECK(ibv_get_pkey_index(context, 1, 0x1234) == -1);
}

/* These lie beside the operations whose places in the table rdma_core.c infers. */
static void check_absent_calls(struct ibv_qp *qp, const union ibv_gid *gid)
{
	struct ibv_flow_attr flow = { .size = sizeof(flow), .port = 1 };
	struct ibv_ece ece;

	CHECK(!ibv_alloc_mw(qp->pd, IBV_MW_TYPE_1) && errno == EOPNOTSUPP);
	CHECK(!ibv_create_flow(qp, &flow) && errno == EOPNOTSUPP);
	CHECK(ibv_query_ece(qp, &ece) == EOPNOTSUPP);
	CHECK(ibv_detach_mcast(qp, gid, 0) == EOPNOTSUPP);
}

static void make_ready(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
	struct ibv_qp_init_attr init;

	CHECK(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	attr.qkey = 0;
	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_QKEY, &init) && attr.qkey == QKEY);
}

static void await_datagram(struct ibv_cq *cq, const struct datagram *datagram, struct ibv_wc *wc)
{
	int count;

	while (!(count = ibv_poll_cq(cq, 1, wc)))
		;
	CHECK(count == 1 && wc->status == IBV_WC_SUCCESS && !strcmp(datagram->text, TEXT));
}

/* The extended QP receives from an SRQ and the plain one from its own queue. Each sends once. */
static void exchange(struct ibv_qp *extended, struct ibv_qp *plain, const union ibv_gid *gid)
{
	struct datagram in = { 0 };
	struct ibv_mr *mr = ibv_reg_mr(plain->pd, &in, sizeof(in), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_ah_attr to = { .grh.dgid = *gid, .is_global = 1, .port_num = 1 };
	struct ibv_sge room = { (uintptr_t)&in, sizeof(in), mr ? mr->lkey : 0 };
	struct ibv_sge text = { (uintptr_t)TEXT, sizeof(TEXT), 0 };
	struct ibv_recv_wr receive = { .sg_list = &room, .num_sge = 1 }, *bad_receive;
	struct ibv_ah *ah = ibv_create_ah(plain->pd, &to), *back;
	struct ibv_send_wr *bad_send, send = {
		.sg_list = &text,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_INLINE,
		.wr.ud = { ah, extended->qp_num, QKEY },
	};
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(extended);
	struct ibv_cq *signalled;
	struct ibv_wc wc;
	void *cq_context;

	CHECK(mr);
	CHECK(ah);
	CHECK(builder && !ibv_qp_to_qp_ex(plain));
	CHECK(!ibv_post_srq_recv(extended->srq, &receive, &bad_receive));
	CHECK(!ibv_req_notify_cq(extended->recv_cq, 0));
	CHECK(!ibv_post_send(plain, &send, &bad_send));
	CHECK(!ibv_get_cq_event(extended->recv_cq->channel, &signalled, &cq_context));
	CHECK(signalled == extended->recv_cq);
	ibv_ack_cq_events(signalled, 1);
	await_datagram(extended->recv_cq, &in, &wc);

	back = ibv_create_ah_from_wc(plain->pd, &wc, &in.grh, 1);
	CHECK(back);
	in.grh.dgid.raw[15] ^= 1;
	CHECK(ibv_init_ah_from_wc(plain->context, 1, &wc, &in.grh, &to) == -1);
	memset(&in, 0, sizeof(in));
	CHECK(!ibv_post_recv(plain, &receive, &bad_receive));
	ibv_wr_start(builder);
	builder->wr_flags = 0;
	ibv_wr_send(builder);
	ibv_wr_set_ud_addr(builder, back, wc.src_qp, QKEY);
	ibv_wr_set_inline_data(builder, TEXT, sizeof(TEXT));
	CHECK(!ibv_wr_complete(builder));
	await_datagram(plain->recv_cq, &in, &wc);
	CHECK(!ibv_destroy_ah(ah) && !ibv_destroy_ah(back) && !ibv_dereg_mr(mr));
}

static struct ibv_srq *make_srq(struct ibv_pd *pd)
{
	struct ibv_srq_init_attr plain = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_srq_init_attr_ex extended = { .attr = plain.attr,
						 .comp_mask = IBV_SRQ_INIT_ATTR_PD,
						 .pd = pd };
	struct ibv_srq_attr attr = { .srq_limit = 1 };
	struct ibv_srq *srq = ibv_create_srq(pd, &plain);

	CHECK(srq && !ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
	CHECK(!ibv_query_srq(srq, &attr) && attr.max_wr >= 4 && !ibv_destroy_srq(srq));
	/* The inline ibv_create_srq_ex() would turn this request into a plain one. */
	srq = verbs_get_ctx(pd->context)->create_srq_ex(pd->context, &extended);
	CHECK(srq);
	return srq;
}

static void use_device(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = 8, .channel = channel };
	struct ibv_cq *cq_ex = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &cq_attr));
	struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1, 32 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp_init_attr_ex attr_ex = {
		.send_cq = cq_ex,
		.recv_cq = cq_ex,
		.cap = attr.cap,
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp *plain, *extended;
	union ibv_gid gid;

	CHECK(channel && cq_ex && cq && pd);
	check_port(context, &gid);
	attr_ex.srq = make_srq(pd);
	plain = ibv_create_qp(pd, &attr);
	extended = ibv_create_qp_ex(context, &attr_ex);
	CHECK(plain && extended);
	make_ready(plain);
	make_ready(extended);
	exchange(extended, plain, &gid);
	check_absent_calls(plain, &gid);
	CHECK(!ibv_reg_dmabuf_mr(pd, 0, 4096, 0, -1, 0));

	CHECK(!ibv_destroy_qp(plain) && !ibv_destroy_qp(extended) && !ibv_destroy_srq(attr_ex.srq));
	CHECK(ibv_destroy_comp_channel(channel) == EBUSY);
	CHECK(!ibv_destroy_cq(cq) && !ibv_destroy_cq(cq_ex) && !ibv_destroy_comp_channel(channel));
	CHECK(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
}

int main(void)
{
	int count, null = open("/dev/null", O_RDWR | O_CLOEXEC);
	struct ibv_device **devices;
	char path[4096];
	Dl_info info;

	CHECK(dladdr(dlsym(RTLD_DEFAULT, "ibv_open_device"), &info));
	CHECK(realpath(info.dli_fname, path));
	puts(path);
	CHECK(null >= 0 && !ibv_import_device(null) && !close(null));

	/* A device outlives each list of it. */
	for (int i = 0; i < 3; i++) {
		devices = ibv_get_device_list(NULL);
		CHECK(devices);
		ibv_free_device_list(devices);
	}
	devices = ibv_get_device_list(&count);
	CHECK(devices && !devices[count]);
	for (int i = 0; i < count; i++) {
		struct ibv_context *context = ibv_open_device(devices[i]);

		CHECK(context);
		use_device(context);
		puts(ibv_get_device_name(devices[i]));
	}
	ibv_free_device_list(devices);
	return 0;
}
