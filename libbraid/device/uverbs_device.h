/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* An open PCI NIC, as uverbs.c, uverbs_queue.c and uverbs_mr.c share it. */
#ifndef BRAID_LIBBRAID_DEVICE_UVERBS_DEVICE_H
#define BRAID_LIBBRAID_DEVICE_UVERBS_DEVICE_H

#include "libbraid/device/backend.h"
#include "libbraid/device/uverbs_call.h"
#include "uapi/braid_abi.h"

#define IN(id, variable) braid_uverbs_in(id, &(variable), sizeof(variable))
#define OUT(id, variable) braid_uverbs_out(id, &(variable), sizeof(variable))
#define CALL(uverbs, object, method, attributes) \
	braid_uverbs_call((uverbs)->fd, object, method, attributes, ARRAY_SIZE(attributes))

struct uverbs {
	struct braid_device device;
	struct braid_device_info info;
	int fd;
	bool owns_fd;
	int channel; /* the completion channel behind interrupt_fd, or -1 */
	struct braid_pd pd; /* the default */
	struct braid_abi_context_reply context;
	void *doorbell;
	struct braid_abi_status *status;
};

static inline struct uverbs *to_uverbs(struct braid_device *device)
{
	return container_of(device, struct uverbs, device);
}

static inline uint32_t uverbs_pd_handle(const struct uverbs *uverbs, const struct braid_pd *pd)
{
	return (pd ?: &uverbs->pd)->handle;
}

/* Reports "NAME: cannot WHAT: CAUSE (REMEDY)", and returns err. */
int uverbs_cannot(struct uverbs *uverbs, const char *what, int err, struct braid_error *error);
int uverbs_map(struct uverbs *uverbs, const struct braid_abi_mapping *mapping, int protection,
	       void **memory);

/* The rest are operations of struct braid_backend. */
int uverbs_create_cq(struct braid_device *device, uint32_t depth,
		     const struct braid_event_target *events, struct braid_rings *cq,
		     struct braid_error *error);
void uverbs_destroy_cq(struct braid_device *device, struct braid_rings *cq);
int uverbs_create_qp(struct braid_device *device, const struct braid_qp_params *params,
		     struct braid_rings *qp, struct braid_address *address,
		     struct braid_error *error);
int uverbs_modify_qp(struct braid_device *device, struct braid_rings *qp,
		     const struct braid_qp_attr *attr);
void uverbs_destroy_qp(struct braid_device *device, struct braid_rings *qp);
int uverbs_create_srq(struct braid_device *device, const struct braid_srq_params *params,
		      struct braid_rings *srq, struct braid_error *error);
void uverbs_destroy_srq(struct braid_device *device, struct braid_rings *srq);

int uverbs_reg_mr(struct braid_device *device, const void *start, size_t length, uint32_t access,
		  const struct braid_mr_options *options, struct braid_mr *mr);
int uverbs_reg_dmabuf_mr(struct braid_device *device, const struct braid_pd *pd, int fd,
			 uint64_t offset, size_t length, uint64_t address, uint32_t access,
			 struct braid_mr *mr);
void uverbs_dereg_mr(struct braid_device *device, struct braid_mr *mr);

#endif
