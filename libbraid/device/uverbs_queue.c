// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The PCI back end's CQs, QPs and SRQs. */
#include "libbraid/device/uverbs_device.h"

#include <endian.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <sys/mman.h>

static struct ib_uverbs_attr event_fd(uint16_t id, int fd)
{
	return fd < 0 ? BRAID_UVERBS_OMITTED : braid_uverbs_handle(id, fd);
}

static enum ib_uverbs_qp_type standard_type(enum braid_qp_type type)
{
	switch (type) {
	case BRAID_QPT_RC:
		return IB_UVERBS_QPT_RC;
	case BRAID_QPT_UD:
		return IB_UVERBS_QPT_UD;
	default:
		return IB_UVERBS_QPT_DRIVER;
	}
}

static int map_rings(struct uverbs *uverbs, const struct braid_abi_mapping *mapping,
		     struct braid_rings *rings)
{
	rings->size = mapping->size;
	return uverbs_map(uverbs, mapping, PROT_READ | PROT_WRITE, &rings->memory);
}

static void unmap_rings(struct uverbs *uverbs, struct braid_rings *rings)
{
	if (rings->memory && uverbs->fd >= 0)
		munmap(rings->memory, rings->size);
}

/* Destroying can fail only after the device's removal, which has destroyed every object. */
void uverbs_destroy_cq(struct braid_device *device, struct braid_rings *cq)
{
	struct ib_uverbs_destroy_cq_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_DESTROY_CQ_HANDLE, cq->handle),
		OUT(UVERBS_ATTR_DESTROY_CQ_RESP, response),
	};

	CALL(to_uverbs(device), UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY, attributes);
	cq->events_read = response.comp_events_reported;
	unmap_rings(to_uverbs(device), cq);
}

int uverbs_create_cq(struct braid_device *device, uint32_t depth,
		     const struct braid_event_target *events, struct braid_rings *cq,
		     struct braid_error *error)
{
	struct uverbs *uverbs = to_uverbs(device);
	uint32_t vector = 0, granted_depth;
	struct braid_abi_cq_reply reply;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_CREATE_CQ_HANDLE, 0),
		IN(UVERBS_ATTR_CREATE_CQ_CQE, depth),
		IN(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, vector),
		event_fd(UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL, events ? events->fd : uverbs->channel),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_CQ_USER_HANDLE,
				      events ? events->cookie : 0),
		OUT(UVERBS_ATTR_CREATE_CQ_RESP_CQE, granted_depth),
		OUT(UVERBS_ATTR_UHW_OUT, reply),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, attributes);

	if (err)
		return uverbs_cannot(uverbs, "make a completion queue", err, error);
	*cq = (struct braid_rings){ .number = reply.number, .handle = attributes[0].data };
	err = map_rings(uverbs, &reply.rings, cq);
	if (err) {
		uverbs_destroy_cq(device, cq);
		return uverbs_cannot(uverbs, "map a completion queue", err, error);
	}
	return 0;
}

void uverbs_destroy_qp(struct braid_device *device, struct braid_rings *qp)
{
	struct ib_uverbs_destroy_qp_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_DESTROY_QP_HANDLE, qp->handle),
		OUT(UVERBS_ATTR_DESTROY_QP_RESP, response),
	};

	CALL(to_uverbs(device), UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY, attributes);
	qp->events_read = response.events_reported;
	unmap_rings(to_uverbs(device), qp);
}

int uverbs_create_qp(struct braid_device *device, const struct braid_qp_params *params,
		     struct braid_rings *qp, struct braid_address *address,
		     struct braid_error *error)
{
	struct uverbs *uverbs = to_uverbs(device);
	struct ib_uverbs_qp_cap granted, wanted = {
		.max_send_wr = params->send_depth,
		.max_recv_wr = params->receive_depth,
	};
	struct braid_abi_qp_request request = {
		.job_key = params->job_key,
		.timeout_ms = params->timeout_ms,
		.flags = params->flags,
		.nonce = params->nonce,
		.type = params->type,
	};
	struct braid_abi_qp_reply reply;
	uint32_t qpn;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_HANDLE, 0),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE,
				    uverbs_pd_handle(uverbs, params->pd)),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, params->cq->handle),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE,
				    (params->receive_cq ?: params->cq)->handle),
		params->srq ?
			braid_uverbs_handle(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE, params->srq->handle) :
			BRAID_UVERBS_OMITTED,
		event_fd(UVERBS_ATTR_CREATE_QP_EVENT_FD,
			 params->type == BRAID_QPT_PLAIN ? -1 : params->events.fd),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_QP_USER_HANDLE, params->events.cookie),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_QP_TYPE, standard_type(params->type)),
		IN(UVERBS_ATTR_CREATE_QP_CAP, wanted),
		IN(UVERBS_ATTR_UHW_IN, request),
		OUT(UVERBS_ATTR_CREATE_QP_RESP_CAP, granted),
		OUT(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, qpn),
		OUT(UVERBS_ATTR_UHW_OUT, reply),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, attributes);

	if (err)
		return uverbs_cannot(uverbs, "make a queue pair", err, error);
	*qp = (struct braid_rings){ .number = le16toh(reply.address.qp),
				    .handle = attributes[0].data };
	err = map_rings(uverbs, &reply.rings, qp);
	if (err) {
		uverbs_destroy_qp(device, qp);
		return uverbs_cannot(uverbs, "map a queue pair", err, error);
	}
	*address = reply.address;
	return 0;
}

int uverbs_modify_qp(struct braid_device *device, struct braid_rings *qp,
		     const struct braid_qp_attr *attr)
{
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(BRAID_ATTR_MODIFY_QP_HANDLE, qp->handle),
		IN(BRAID_ATTR_MODIFY_QP_ATTR, *attr),
	};

	return CALL(to_uverbs(device), UVERBS_OBJECT_QP, BRAID_METHOD_MODIFY_QP, attributes);
}

void uverbs_destroy_srq(struct braid_device *device, struct braid_rings *srq)
{
	struct ib_uverbs_destroy_srq_resp response;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_DESTROY_SRQ_HANDLE, srq->handle),
		OUT(UVERBS_ATTR_DESTROY_SRQ_RESP, response),
	};

	CALL(to_uverbs(device), UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_DESTROY, attributes);
	srq->events_read = response.events_reported;
	unmap_rings(to_uverbs(device), srq);
}

int uverbs_create_srq(struct braid_device *device, const struct braid_srq_params *params,
		      struct braid_rings *srq, struct braid_error *error)
{
	struct uverbs *uverbs = to_uverbs(device);
	uint32_t sges = BRAID_MAX_SGES, limit = 0, granted_depth, granted_sges;
	struct braid_abi_srq_reply reply;
	struct ib_uverbs_attr attributes[] = {
		braid_uverbs_handle(UVERBS_ATTR_CREATE_SRQ_HANDLE, 0),
		braid_uverbs_handle(UVERBS_ATTR_CREATE_SRQ_PD_HANDLE,
				    uverbs_pd_handle(uverbs, params->pd)),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_SRQ_TYPE, IB_UVERBS_SRQT_BASIC),
		braid_uverbs_constant(UVERBS_ATTR_CREATE_SRQ_USER_HANDLE, params->events.cookie),
		IN(UVERBS_ATTR_CREATE_SRQ_MAX_WR, params->depth),
		IN(UVERBS_ATTR_CREATE_SRQ_MAX_SGE, sges),
		IN(UVERBS_ATTR_CREATE_SRQ_LIMIT, limit),
		OUT(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, granted_depth),
		OUT(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, granted_sges),
		OUT(UVERBS_ATTR_UHW_OUT, reply),
		event_fd(UVERBS_ATTR_CREATE_SRQ_EVENT_FD, params->events.fd),
	};
	int err = CALL(uverbs, UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE, attributes);

	if (err)
		return uverbs_cannot(uverbs, "make a shared receive queue", err, error);
	*srq = (struct braid_rings){ .number = reply.number, .handle = attributes[0].data };
	err = map_rings(uverbs, &reply.rings, srq);
	if (err) {
		uverbs_destroy_srq(device, srq);
		return uverbs_cannot(uverbs, "map a shared receive queue", err, error);
	}
	return 0;
}
