// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Address handles. Each WQE carries its whole destination, so the NIC knows nothing of them. */
#include "util/log.h"
#include "provider/verbs/objects.h"
#include "uapi/braid_gid.h"

bool braid_ah_attr_is_valid(const struct ibv_ah_attr *attr)
{
	if (!attr->is_global)
		braid_warn(
			"an address needs a GRH, as on RoCE (tell the program to use GID index 0, "
			"such as with -g 0)");
	return attr->is_global && attr->port_num == BRAID_PORT && !attr->grh.sgid_index;
}

/* A GID does not give the peer's largest packet, so path MTU discovery starts from this NIC's. */
struct braid_address braid_peer_address(const struct braid_qp *qp, const union ibv_gid *gid,
					uint32_t qpn)
{
	struct braid_address address = qp->ring.address;

	braid_gid_to_ip(gid->raw, address.ip);
	address.port = htole16(braid_gid_to_port(gid->raw, qpn));
	address.qp = htole16(braid_qpn_to_qp(qpn));
	return address;
}

static void count_user(struct ibv_pd *pd, int change)
{
	struct braid_context *context = to_context(pd->context);

	pthread_mutex_lock(&context->lock);
	to_pd(pd)->users += change;
	pthread_mutex_unlock(&context->lock);
}

struct ibv_ah *braid_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct braid_ah *ah;

	if (!braid_ah_attr_is_valid(attr))
		return fail_with(EINVAL);
	ah = calloc(1, sizeof(*ah));
	if (!ah)
		return NULL;
	ah->gid = attr->grh.dgid;
	count_user(pd, 1);
	return &ah->ibv;
}

int braid_destroy_ah(struct ibv_ah *ah)
{
	count_user(ah->pd, -1);
	free(to_ah(ah));
	return 0;
}
