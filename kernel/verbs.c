// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The device as the RDMA core sees it: its attributes, its counters and its table of verbs. */
#include <linux/module.h>
#include <rdma/ib_mad.h>

#include "braid.h"
#include "uapi/braid_gid.h"

#define UVERBS_MODULE_NAME braid
#include <rdma/uverbs_named_ioctl.h>

static void add_verbs_attributes(struct ib_device_attr *attr)
{
	attr->device_cap_flags = IB_DEVICE_RC_RNR_NAK_GEN | IB_DEVICE_SYS_IMAGE_GUID;
	attr->max_send_sge = BRAID_MAX_SGES;
	attr->max_recv_sge = BRAID_MAX_SGES;
	attr->max_sge_rd = BRAID_MAX_SGES;
	attr->max_qp_rd_atom = BRAID_MAX_RD_ATOMIC;
	attr->max_qp_init_rd_atom = BRAID_MAX_RD_ATOMIC;
	attr->max_res_rd_atom = BRAID_MAX_RD_ATOMIC * attr->max_qp;
	attr->atomic_cap = IB_ATOMIC_HCA;
	attr->max_ah = INT_MAX; /* they exist only in the process */
	attr->max_srq = BRAID_MAX_SRQS - 1;
	attr->max_srq_wr = BRAID_MAX_RECEIVE_DEPTH;
	attr->max_srq_sge = BRAID_MAX_SGES;
	attr->max_pkeys = 1;
}

static int braid_query_device(struct ib_device *device, struct ib_device_attr *attr,
			      struct ib_udata *udata)
{
	*attr = (struct ib_device_attr){
		.vendor_id = BRAID_PCI_VENDOR,
		.vendor_part_id = BRAID_PCI_DEVICE,
		.hw_ver = BRAID_DEVICE_VERSION,
		.sys_image_guid = device->node_guid,
		.page_size_cap = BRAID_PAGE_SIZE,
		.max_mr_size = BRAID_MAX_MR_SIZE,
		.max_mr = BRAID_MAX_MRS - 1,
		.max_pd = BRAID_MAX_PDS,
		.max_cq = BRAID_MAX_CQS - 1,
		.max_cqe = BRAID_MAX_CQ_DEPTH,
		.max_qp = BRAID_MAX_QPS - 1,
		.max_qp_wr = BRAID_MAX_SEND_DEPTH,
		.max_send_sge = 1,
		.max_recv_sge = 1,
	};
	if (braid_has_verbs(to_dev(device)))
		add_verbs_attributes(attr);
	return 0;
}

static int braid_query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	bool alive = braid_admin_alive(&to_dev(device)->admin);
	bool verbs = braid_has_verbs(to_dev(device));

	attr->state = alive ? IB_PORT_ACTIVE : IB_PORT_DOWN;
	attr->phys_state = alive ? IB_PORT_PHYS_STATE_LINK_UP : IB_PORT_PHYS_STATE_DISABLED;
	attr->gid_tbl_len = 1;
	attr->pkey_tbl_len = verbs ? 1 : 0;
	attr->max_msg_sz = verbs ? BRAID_MAX_VERBS_MESSAGE : BRAID_MAX_SEND;
	/* A UDP link has no IB MTU, speed or width, but sysfs cannot show a port without them. */
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = IB_MTU_4096;
	attr->active_speed = IB_SPEED_SDR;
	attr->active_width = IB_WIDTH_1X;
	return 0;
}

/*
 * The port names no protocol, so the RDMA core takes its GID from the driver and not from a netdev,
 * and starts neither MAD agents nor a connection manager on it.
 */
static int braid_get_port_immutable(struct ib_device *device, u32 port,
				    struct ib_port_immutable *immutable)
{
	immutable->gid_tbl_len = 1;
	if (braid_has_verbs(to_dev(device))) {
		immutable->pkey_tbl_len = 1;
		immutable->core_cap_flags = RDMA_CORE_CAP_IB_GRH_REQUIRED;
	}
	return 0;
}

static int braid_query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid)
{
	const struct braid_address *address = &to_dev(device)->address;

	braid_make_gid(address->ip, le16_to_cpu(address->port), gid->raw);
	return 0;
}

static int braid_query_pkey(struct ib_device *device, u32 port, u16 index, u16 *pkey)
{
	if (index)
		return -EINVAL;
	*pkey = IB_DEFAULT_PKEY_FULL;
	return 0;
}

static enum rdma_link_layer braid_get_link_layer(struct ib_device *device, u32 port)
{
	return IB_LINK_LAYER_ETHERNET;
}

/*
 * The RDMA core removes a device that is still open only if this callback exists. It has nothing to
 * do, because braid_on_dead() has already told the processes.
 */
static void braid_disassociate_ucontext(struct ib_ucontext *ibucontext)
{
}

static int read_counters(struct ib_device *device, u64 *values)
{
	struct braid_response response;
	int err = braid_admin_query(&to_dev(device)->admin, BRAID_ADMIN_READ_COUNTERS, 0,
				    &response);

	if (err)
		return err;
	for (int i = 0; i < BRAID_COUNTER_COUNT; i++)
		values[i] = le64_to_cpu(response.counters[i]);
	return 0;
}

static struct rdma_hw_stats *braid_alloc_hw_port_stats(struct ib_device *device, u32 port)
{
#define DESCRIBE(counter) { .name = #counter },
	static const struct rdma_stat_desc names[] = { BRAID_COUNTERS(DESCRIBE) };
#undef DESCRIBE

	return rdma_alloc_hw_stats_struct(names, ARRAY_SIZE(names), RDMA_HW_STATS_DEFAULT_LIFESPAN);
}

static int braid_get_hw_stats(struct ib_device *device, struct rdma_hw_stats *stats, u32 port,
			      int index)
{
	return read_counters(device, stats->value) ?: BRAID_COUNTER_COUNT;
}

static int UVERBS_HANDLER(BRAID_METHOD_READ_COUNTERS)(struct uverbs_attr_bundle *attrs)
{
	struct ib_ucontext *ibucontext = ib_uverbs_get_ucontext(attrs);
	u64 values[BRAID_COUNTER_COUNT];
	int err;

	if (IS_ERR(ibucontext))
		return PTR_ERR(ibucontext);
	err = braid_check_owner(to_ucontext(ibucontext));
	if (!err)
		err = read_counters(ibucontext->device, values);
	if (err)
		return err;
	return uverbs_copy_to_struct_or_zero(attrs, BRAID_ATTR_COUNTERS, values, sizeof(values));
}

DECLARE_UVERBS_NAMED_METHOD(BRAID_METHOD_READ_COUNTERS,
			    UVERBS_ATTR_PTR_OUT(BRAID_ATTR_COUNTERS,
						UVERBS_ATTR_MIN_SIZE(sizeof(u64)), UA_MANDATORY));

ADD_UVERBS_METHODS(device_methods, UVERBS_OBJECT_DEVICE,
		   &UVERBS_METHOD(BRAID_METHOD_READ_COUNTERS));

static int UVERBS_HANDLER(BRAID_METHOD_QUERY_MR)(struct uverbs_attr_bundle *attrs)
{
	u64 key = braid_mr_key(uverbs_attr_get_obj(attrs, BRAID_ATTR_QUERY_MR_HANDLE));
	int err = braid_check_owner(to_ucontext(attrs->context));

	return err ?: uverbs_copy_to(attrs, BRAID_ATTR_QUERY_MR_KEY, &key, sizeof(key));
}

DECLARE_UVERBS_NAMED_METHOD(BRAID_METHOD_QUERY_MR,
			    UVERBS_ATTR_IDR(BRAID_ATTR_QUERY_MR_HANDLE, UVERBS_OBJECT_MR,
					    UVERBS_ACCESS_READ, UA_MANDATORY),
			    UVERBS_ATTR_PTR_OUT(BRAID_ATTR_QUERY_MR_KEY, UVERBS_ATTR_TYPE(u64),
						UA_MANDATORY));

ADD_UVERBS_METHODS(mr_methods, UVERBS_OBJECT_MR, &UVERBS_METHOD(BRAID_METHOD_QUERY_MR));

static int UVERBS_HANDLER(BRAID_METHOD_MODIFY_QP)(struct uverbs_attr_bundle *attrs)
{
	struct ib_qp *ibqp = uverbs_attr_get_obj(attrs, BRAID_ATTR_MODIFY_QP_HANDLE);
	struct braid_qp_attr attr;
	int err = uverbs_copy_from_or_zero(&attr, attrs, BRAID_ATTR_MODIFY_QP_ATTR);

	return err ?: braid_modify_qp(ibqp, &attr);
}

DECLARE_UVERBS_NAMED_METHOD(
	BRAID_METHOD_MODIFY_QP,
	UVERBS_ATTR_IDR(BRAID_ATTR_MODIFY_QP_HANDLE, UVERBS_OBJECT_QP, UVERBS_ACCESS_READ,
			UA_MANDATORY),
	UVERBS_ATTR_PTR_IN(BRAID_ATTR_MODIFY_QP_ATTR,
			   UVERBS_ATTR_STRUCT(struct braid_qp_attr, notify_drained), UA_MANDATORY));

ADD_UVERBS_METHODS(qp_methods, UVERBS_OBJECT_QP, &UVERBS_METHOD(BRAID_METHOD_MODIFY_QP));

static const struct uapi_definition driver_methods[] = {
	UAPI_DEF_CHAIN_OBJ_TREE(UVERBS_OBJECT_DEVICE, &device_methods),
	UAPI_DEF_CHAIN_OBJ_TREE(UVERBS_OBJECT_MR, &mr_methods),
	UAPI_DEF_CHAIN_OBJ_TREE(UVERBS_OBJECT_QP, &qp_methods),
	{},
};

static ssize_t encrypted_show(struct device *device, struct device_attribute *attr, char *buf)
{
	const struct braid_dev *dev = rdma_device_to_drv_device(device, struct braid_dev, ib);

	return sysfs_emit(buf, "%d\n", !!(dev->address.features & BRAID_ADDRESS_ENCRYPTED));
}
static DEVICE_ATTR_RO(encrypted);

static ssize_t features_show(struct device *device, struct device_attribute *attr, char *buf)
{
	const struct braid_dev *dev = rdma_device_to_drv_device(device, struct braid_dev, ib);

	return sysfs_emit(buf, "%#x\n", dev->hw.features);
}
static DEVICE_ATTR_RO(features);

static struct attribute *device_attributes[] = {
	&dev_attr_encrypted.attr,
	&dev_attr_features.attr,
	NULL,
};

static const struct attribute_group device_group = { .attrs = device_attributes };

static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE,
	.driver_id = RDMA_DRIVER_UNKNOWN,
	.uverbs_abi_ver = BRAID_ABI_VERSION,
	.device_group = &device_group,

	.query_device = braid_query_device,
	.query_port = braid_query_port,
	.query_gid = braid_query_gid,
	.get_port_immutable = braid_get_port_immutable,
	.alloc_hw_port_stats = braid_alloc_hw_port_stats,
	.get_hw_stats = braid_get_hw_stats,

	.alloc_ucontext = braid_alloc_ucontext,
	.dealloc_ucontext = braid_dealloc_ucontext,
	.disassociate_ucontext = braid_disassociate_ucontext,
	.mmap = braid_mmap,
	.alloc_pd = braid_alloc_pd,
	.dealloc_pd = braid_dealloc_pd,
	.create_cq = braid_create_cq,
	.destroy_cq = braid_destroy_cq,
	.create_qp = braid_create_qp,
	.query_qp = braid_query_qp,
	.destroy_qp = braid_destroy_qp,
	.reg_user_mr = braid_reg_user_mr,
	.reg_user_mr_dmabuf = braid_reg_user_mr_dmabuf,
	.dereg_mr = braid_dereg_mr,

	INIT_RDMA_OBJ_SIZE(ib_ucontext, braid_ucontext, ib),
	INIT_RDMA_OBJ_SIZE(ib_pd, braid_pd, ib),
	INIT_RDMA_OBJ_SIZE(ib_cq, braid_cq, ib),
	INIT_RDMA_OBJ_SIZE(ib_qp, braid_qp, ib),
};

/* With no verb to post or poll, the device stays hidden from the kernel's own RDMA clients. */
static const struct ib_device_ops verbs_ops = {
	.query_pkey = braid_query_pkey,
	.get_link_layer = braid_get_link_layer,
	.create_srq = braid_create_srq,
	.destroy_srq = braid_destroy_srq,

	INIT_RDMA_OBJ_SIZE(ib_srq, braid_srq, ib),
};

static void enable_verbs(struct braid_dev *dev)
{
	u16 port = le16_to_cpu(dev->address.port);
	union ib_gid gid;

	dev->ib.node_type = RDMA_NODE_IB_CA;
	ib_set_device_ops(&dev->ib, &verbs_ops);
	if (!braid_make_gid(dev->address.ip, port, gid.raw))
		pci_notice(
			dev->hw.pdev,
			"verbs programs cannot reach UDP port %u over IPv6: give braid-nic a port of %u or higher\n",
			port, BRAID_GID_FIRST_PORT);
}

/* The GUID is the low 48 bits of the IP address and then the UDP port, which tell NICs apart. */
static __be64 make_guid(const struct braid_address *address)
{
	__be64 tail;

	memcpy(&tail, &address->ip[sizeof(address->ip) - sizeof(tail)], sizeof(tail));
	return cpu_to_be64(be64_to_cpu(tail) << 16 | le16_to_cpu(address->port));
}

int braid_register_device(struct braid_dev *dev)
{
	struct device *parent = &dev->hw.pdev->dev;
	struct braid_response response;
	int err;

	err = braid_admin_query(&dev->admin, BRAID_ADMIN_IDENTIFY, 0, &response);
	if (err)
		return err;
	dev->address = response.address;

	dev->ib.node_type = RDMA_NODE_UNSPECIFIED;
	dev->ib.node_guid = make_guid(&dev->address);
	dev->ib.phys_port_cnt = 1;
	dev->ib.num_comp_vectors = 1;
	dev->ib.dev.parent = parent;
	dev->ib.driver_def = driver_methods;
	strscpy(dev->ib.node_desc, "Braid RDMA NIC", sizeof(dev->ib.node_desc));
	ib_set_device_ops(&dev->ib, &device_ops);
	if (braid_has_verbs(dev))
		enable_verbs(dev);
	return ib_register_device(&dev->ib, "braid%d", parent);
}
