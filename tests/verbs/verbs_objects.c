// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Queries, limits and the lifetimes of objects. No case sends a packet. */
#include "tests/harness/pages.h"
#include "tests/verbs/work.h"

static struct ibv_qp_init_attr smallest_qp(struct hca *hca, enum ibv_qp_type type)
{
	struct ibv_cq *cq = cq_new(hca, 1, NULL);

	return (struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = type
	};
}

TEST(device_is_a_channel_adapter_with_one_active_ethernet_port)
{
	struct hca *hca = hca_open();
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	ASSERT_EQUAL(hca->context->device->node_type, IBV_NODE_CA);
	ASSERT_EQUAL(hca->context->device->transport_type, IBV_TRANSPORT_IB);
	ASSERT(hca->limits.node_guid);
	ASSERT_EQUAL(ibv_get_device_guid(hca->context->device), hca->limits.node_guid);
	ASSERT_EQUAL(hca->limits.phys_port_cnt, 1);
	ASSERT(hca->limits.atomic_cap != IBV_ATOMIC_NONE);

	ASSERT_OK(ibv_query_port(hca->context, PORT, &port));
	ASSERT_EQUAL(port.state, IBV_PORT_ACTIVE);
	ASSERT_EQUAL(port.link_layer, IBV_LINK_LAYER_ETHERNET);
	ASSERT(port.flags & IBV_QPF_GRH_REQUIRED);
	ASSERT_OK(ibv_query_pkey(hca->context, PORT, 0, &pkey));
	ASSERT_EQUAL(pkey, 0xffff);
	ASSERT_EQUAL(ibv_get_pkey_index(hca->context, PORT, pkey), 0);

	ASSERT(ibv_query_pkey(hca->context, PORT, port.pkey_tbl_len, &pkey));
	ASSERT(ibv_query_gid(hca->context, PORT + 1, 0, &gid));
	ASSERT(ibv_query_port(hca->context, 0, &port));
	ASSERT(ibv_query_port(hca->context, PORT + 1, &port));
}

TEST(gid_queries_agree)
{
	struct hca *hca = hca_open();
	struct ibv_gid_entry entry, table[16];

	ASSERT_OK(ibv_query_gid_ex(hca->context, PORT, 0, &entry, 0));
	ASSERT(!memcmp(entry.gid.raw, hca->gid.raw, sizeof(entry.gid)));
	ASSERT(ibv_query_gid_table(hca->context, table, ARRAY_SIZE(table), 0) >= 1);
	ASSERT(!memcmp(table[0].gid.raw, hca->gid.raw, sizeof(entry.gid)));
	ASSERT_EQUAL(table[0].gid_type, entry.gid_type);
}

#define EXPECT_LIMIT(hca, field, limit)                                      \
	do {                                                                 \
		struct ibv_qp_init_attr init = smallest_qp(hca, IBV_QPT_RC); \
		init.cap.field = (limit);                                    \
		keep_qp(ibv_create_qp((hca)->pd, &init));                    \
		ASSERT(init.cap.field >= (uint32_t)(limit));                 \
		init.cap.field = UINT32_MAX;                                 \
		ASSERT_REFUSED(ibv_create_qp((hca)->pd, &init), EINVAL);     \
	} while (0)

TEST(advertised_limits_can_be_reached)
{
	struct hca *hca = hca_open();
	const struct ibv_device_attr *limits = &hca->limits;
	struct ibv_srq_init_attr srq = { .attr = { limits->max_srq_wr + 1, 1, 0 } };

	EXPECT_LIMIT(hca, max_send_wr, limits->max_qp_wr);
	EXPECT_LIMIT(hca, max_recv_wr, limits->max_qp_wr);
	EXPECT_LIMIT(hca, max_send_sge, limits->max_sge);
	EXPECT_LIMIT(hca, max_recv_sge, limits->max_sge);
	EXPECT_LIMIT(hca, max_inline_data, MAX_INLINE);

	ASSERT(cq_new(hca, limits->max_cqe, NULL)->cqe >= limits->max_cqe);
	ASSERT_REFUSED(ibv_create_cq(hca->context, limits->max_cqe + 1, NULL, NULL, 0), EINVAL);
	ASSERT_REFUSED(ibv_create_cq(hca->context, 0, NULL, NULL, 0), EINVAL);
	ASSERT_REFUSED(ibv_create_cq(hca->context, 1, NULL, NULL, hca->context->num_comp_vectors),
		       EINVAL);

	srq_new(hca->pd, limits->max_srq_wr, limits->max_srq_sge);
	ASSERT_REFUSED(ibv_create_srq(hca->pd, &srq), EINVAL);
	srq.attr = (struct ibv_srq_attr){ 1, limits->max_srq_sge + 1, 0 };
	ASSERT_REFUSED(ibv_create_srq(hca->pd, &srq), EINVAL);
}

TEST(remote_write_and_atomic_rights_need_local_write)
{
	struct hca *hca = hca_open();
	void *memory = memory_new(PAGE);

	ASSERT_REFUSED(ibv_reg_mr(hca->pd, memory, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	ASSERT_REFUSED(ibv_reg_mr(hca->pd, memory, PAGE, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	keep_mr(ibv_reg_mr(hca->pd, memory, PAGE, IBV_ACCESS_REMOTE_READ));
}

TEST(memory_that_is_missing_or_read_only_cannot_be_registered_for_writing)
{
	struct hca *hca = hca_open();
	uint8_t *pages = pages_map(NULL, 2 * PAGE, PROT_READ, ANONYMOUS, -1);

	ASSERT_OK(munmap(pages + PAGE, PAGE));
	ASSERT_REFUSED(ibv_reg_mr(hca->pd, pages, 2 * PAGE, 0), EFAULT);
	ASSERT_REFUSED(ibv_reg_mr(hca->pd, pages, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	keep_mr(ibv_reg_mr(hca->pd, pages, PAGE, IBV_ACCESS_REMOTE_READ));
}

TEST(address_handle_needs_a_grh_and_a_real_port)
{
	struct hca *hca = hca_open();
	struct ibv_ah_attr attr = route_to(&hca->gid);

	keep_ah(ibv_create_ah(hca->pd, &attr));
	attr.is_global = 0;
	ASSERT_REFUSED(ibv_create_ah(hca->pd, &attr), EINVAL);
	attr = route_to(&hca->gid);
	attr.port_num = PORT + 1;
	ASSERT_REFUSED(ibv_create_ah(hca->pd, &attr), EINVAL);
}

static void expect_pd_busy_until_released(struct ibv_pd *pd, void *user)
{
	ASSERT_EQUAL(ibv_dealloc_pd(pd), EBUSY);
	release(user);
}

TEST(pd_in_use_cannot_be_freed)
{
	struct hca *hca = hca_open();
	struct ibv_qp_init_attr init = smallest_qp(hca, IBV_QPT_RC);
	struct ibv_ah_attr route = route_to(&hca->gid);
	struct ibv_pd *pd = hca->pd;

	expect_pd_busy_until_released(pd, mr_new(pd, PAGE, 0));
	expect_pd_busy_until_released(pd, keep_qp(ibv_create_qp(pd, &init)));
	expect_pd_busy_until_released(pd, srq_new(pd, 1, 1));
	expect_pd_busy_until_released(pd, keep_ah(ibv_create_ah(pd, &route)));
	release(pd);
}

TEST(cq_srq_and_channel_in_use_cannot_be_destroyed)
{
	struct hca *hca = hca_open();
	struct ibv_comp_channel *channel = keep_channel(ibv_create_comp_channel(hca->context));
	struct ibv_srq *srq = srq_new(hca->pd, 1, 1);
	struct side *side = side_new(.hca = hca, .channel = channel, .srq = srq);

	ASSERT_EQUAL(ibv_destroy_cq(side->send_cq), EBUSY);
	ASSERT_EQUAL(ibv_destroy_cq(side->recv_cq), EBUSY);
	ASSERT_EQUAL(ibv_destroy_srq(srq), EBUSY);
	release(side->qp);
	release(srq);
	release(side->send_cq);
	ASSERT_EQUAL(ibv_destroy_comp_channel(channel), EBUSY);
	release(side->recv_cq);
	release(channel);
}

TEST(destroyed_objects_do_not_count_against_limits)
{
	struct hca *hca = hca_open();
	struct ibv_qp_init_attr init = smallest_qp(hca, IBV_QPT_RC);

	for (int i = 0; i <= hca->limits.max_qp; i++)
		release(keep_qp(ibv_create_qp(hca->pd, &init)));
}

TEST(features_that_are_not_offered_are_not_advertised_and_not_supported)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_RAW_PACKET };
	struct side *side = side_new(.type = IBV_QPT_UD);
	struct hca *hca = side->hca;
	struct ibv_xrcd_init_attr xrcd = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1
	};
	struct ibv_parent_domain_init_attr parent = { .pd = hca->pd };
	union ibv_gid group = { .raw = { 0xff, 0x0e } };

	ASSERT(!(hca->limits.device_cap_flags &
		 (IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_SRQ_RESIZE |
		  IBV_DEVICE_AUTO_PATH_MIG)));
	ASSERT(!hca->limits.max_mw && !hca->limits.max_mcast_grp);

	ASSERT_REFUSED(ibv_alloc_mw(hca->pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	ASSERT_REFUSED(ibv_alloc_parent_domain(hca->context, &parent), EOPNOTSUPP);
	ASSERT_REFUSED(ibv_import_device(hca->context->cmd_fd), EOPNOTSUPP);
	ASSERT_REFUSED(ibv_open_xrcd(hca->context, &xrcd), EOPNOTSUPP);
	ASSERT_REFUSED(ibv_reg_mr(hca->pd, side->buffer, PAGE, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	ASSERT_EQUAL(ibv_attach_mcast(side->qp, &group, 0), EOPNOTSUPP);
	ASSERT_EQUAL(ibv_resize_cq(side->send_cq, 2 * QUEUE_DEPTH), EOPNOTSUPP);
	ASSERT(ibv_rereg_mr(side->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
	ASSERT_EQUAL(errno, EOPNOTSUPP);
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct ibv_qp_init_attr init = smallest_qp(hca, types[i]);

		ASSERT_REFUSED(ibv_create_qp(hca->pd, &init), EOPNOTSUPP);
	}
}

TEST(extended_objects_refuse_what_they_cannot_do)
{
	struct side *side = side_new();
	struct ibv_cq_init_attr_ex cq = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_TM_INFO };
	struct ibv_qp_init_attr_ex init = {
		.send_cq = side->send_cq,
		.recv_cq = side->recv_cq,
		.cap = side->cap,
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = side->hca->pd,
		.send_ops_flags = IBV_QP_EX_WITH_BIND_MW,
	};

	ASSERT(!ibv_qp_to_qp_ex(side->qp));
	ASSERT_REFUSED(ibv_create_cq_ex(side->hca->context, &cq), EOPNOTSUPP);
	ASSERT_REFUSED(ibv_create_qp_ex(side->hca->context, &init), EOPNOTSUPP);
	init.qp_type = IBV_QPT_UD;
	init.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
	ASSERT_REFUSED(ibv_create_qp_ex(side->hca->context, &init), EOPNOTSUPP);
}
