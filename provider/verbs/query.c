// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The attributes of the device and of its one port. */
#include <limits.h>
#include <stdio.h>

#include "provider/verbs/objects.h"
#include "uapi/braid_abi.h"
#include "uapi/braid_regs.h"

/* InfiniBand's codes for port attributes, which verbs.h does not name. */
#define PHYS_STATE_DISABLED 3
#define PHYS_STATE_LINK_UP 5
#define WIDTH_1X 1
#define SPEED_SDR 1

/* The NIC may delay an ACK for up to 4.096 us times two to this power. */
#define LOCAL_CA_ACK_DELAY 10

int braid_query_device_ex(struct ibv_context *context,
			  const struct ibv_query_device_ex_input *input,
			  struct ibv_device_attr_ex *attr, size_t attr_size)
{
	__be64 guid = ibv_get_device_guid(context->device);
	const unsigned int flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_CURR_QP_STATE_MOD |
				   IBV_DEVICE_SYS_IMAGE_GUID;
	const struct ibv_device_attr_ex all = {
		.orig_attr = {
			.fw_ver = BRAID_VERSION,
			.node_guid = guid,
			.sys_image_guid = guid,
			.max_mr_size = BRAID_MAX_MR_SIZE,
			.page_size_cap = BRAID_PAGE_SIZE,
			.vendor_id = BRAID_PCI_VENDOR,
			.vendor_part_id = BRAID_PCI_DEVICE,
			.hw_ver = BRAID_DEVICE_VERSION,
			.max_qp = BRAID_MAX_QPS - 1,
			.max_qp_wr = BRAID_MAX_SEND_DEPTH,
			.device_cap_flags = flags,
			.max_sge = BRAID_MAX_SGES,
			.max_sge_rd = BRAID_MAX_SGES,
			.max_cq = BRAID_MAX_CQS - 1,
			.max_cqe = BRAID_MAX_CQ_DEPTH,
			.max_mr = BRAID_MAX_MRS - 1,
			.max_pd = BRAID_MAX_PDS,
			.max_qp_rd_atom = BRAID_MAX_RD_ATOMIC,
			.max_res_rd_atom = BRAID_MAX_RD_ATOMIC * (BRAID_MAX_QPS - 1),
			.max_qp_init_rd_atom = BRAID_MAX_RD_ATOMIC,
			.atomic_cap = IBV_ATOMIC_HCA,
			.max_ah = INT_MAX,
			.max_srq = BRAID_MAX_SRQS - 1,
			.max_srq_wr = BRAID_MAX_RECEIVE_DEPTH,
			.max_srq_sge = BRAID_MAX_SGES,
			.max_pkeys = 1,
			.local_ca_ack_delay = LOCAL_CA_ACK_DELAY,
			.phys_port_cnt = 1,
		},
		.device_cap_flags_ex = flags,
		.phys_port_cnt_ex = 1,
	};

	if ((input && input->comp_mask) || attr_size < sizeof(attr->orig_attr))
		return EINVAL;
	memset(attr, 0, attr_size);
	memcpy(attr, &all, min_u64(attr_size, sizeof(all)));
	return 0;
}

/* A UDP link has no speed or width, so these are the lowest, as in the driver. */
int braid_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	bool is_up = !is_gone(to_context(context));
	const struct ibv_port_attr all = {
		.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.gid_tbl_len = 1,
		.max_msg_sz = BRAID_MAX_VERBS_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_1X,
		.active_speed = SPEED_SDR,
		.phys_state = is_up ? PHYS_STATE_LINK_UP : PHYS_STATE_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};

	if (port != BRAID_PORT)
		return EINVAL;
	/* The caller's structure may be older than this one, and libibverbs has zeroed it. */
	memcpy(attr, &all, offsetof(struct ibv_port_attr, port_cap_flags2));
	return 0;
}
