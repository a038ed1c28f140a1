// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The fi_atomic(3) calls. Each is rewritten as its fi_msg_atomic form, and then submitted to the
 * message layer as an RMA operation that carries the operands.
 */
#include <rdma/fi_atomic.h>

#include "provider/libfabric/datatype.h"
#include "provider/libfabric/request.h"

#define ATOMIC_FLAGS (BRAID_TX_FLAGS | FI_ATOMIC | FI_READ | FI_WRITE)

struct ioc_list {
	const struct fi_ioc *ioc;
	size_t count;
};

struct atomic_args {
	uint64_t form; /* zero for a plain atomic, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC */
	const struct fi_msg_atomic *msg;
	struct ioc_list comparands;
	struct ioc_list results;
};

static size_t element_size(enum fi_datatype type)
{
	return braid_datatype_size(braid_fi_datatype(type));
}

static bool is_supported(enum fi_datatype type, enum fi_op op, uint64_t form)
{
	return braid_atomic_valid(braid_fi_atomic_op(op), braid_fi_datatype(type)) &&
	       braid_atomic_compares(braid_fi_atomic_op(op)) == (form == FI_COMPARE_ATOMIC) &&
	       (op != FI_ATOMIC_READ || form);
}

/*
 * Converts element counts to bytes, and returns the total. Counts are clamped against overflow, but
 * an excessive total still exceeds MSG_MAX_ATOMIC. Returns SIZE_MAX if the list itself is invalid.
 */
static size_t to_iovec(struct ioc_list list, size_t size, struct iovec *iov)
{
	size_t length = 0;

	if (list.count > MSG_IOV_LIMIT || (list.count && !list.ioc))
		return SIZE_MAX;
	for (size_t i = 0; i < list.count; i++) {
		iov[i].iov_base = list.ioc[i].addr;
		iov[i].iov_len = size * min_u64(list.ioc[i].count, MSG_MAX_ATOMIC + 1);
		length += iov[i].iov_len;
	}
	return length;
}

static int list_operands(const struct atomic_args *args, size_t length,
			 struct braid_fi_operands *operands)
{
	const struct fi_msg_atomic *msg = args->msg;
	const struct ioc_list lists[] = { { msg->msg_iov, msg->iov_count }, args->comparands };

	operands->count = msg->op == FI_ATOMIC_READ ? 0 : args->form == FI_COMPARE_ATOMIC ? 2 : 1;
	for (size_t i = 0; i < operands->count; i++) {
		operands->lists[i].dmabuf = NULL;
		if (to_iovec(lists[i], element_size(msg->datatype), operands->lists[i].iov) !=
		    length)
			return -FI_EINVAL;
	}
	return 0;
}

void braid_fi_gather_operands(const struct braid_fi_operands *operands, size_t length,
			      uint8_t payload[2 * MSG_MAX_ATOMIC])
{
	if (!operands->count)
		memset(payload, 0, length);
	for (size_t i = 0; i < operands->count; i++)
		msg_iov_read(&operands->lists[i], 0, payload + i * length, length);
}

static int set_targets(const struct fi_msg_atomic *msg, struct msg_op_args *op_args,
		       struct msg_rma_iov *targets)
{
	uint64_t size = element_size(msg->datatype), target_length = 0;

	if (msg->rma_iov_count > MSG_MAX_TARGETS || (msg->rma_iov_count && !msg->rma_iov))
		return -FI_EINVAL;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_ioc *target = &msg->rma_iov[i];

		targets[i] = (struct msg_rma_iov){ target->addr,
						   size * min_u64(target->count, MSG_MAX_ATOMIC),
						   target->key };
		target_length += targets[i].length;
	}
	op_args->targets = targets;
	op_args->target_count = msg->rma_iov_count;
	return target_length < op_args->length ? -FI_EINVAL : 0;
}

/* The caller has applied selective completion, so only FI_COMPLETION in flags asks for a CQE. */
static ssize_t submit(struct fid_ep *fid, const struct atomic_args *args, uint64_t flags)
{
	const struct fi_msg_atomic *msg = args->msg;
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	/*
	 * The local iov receives the fetched results. In a plain atomic it only gives the length.
	 */
	struct ioc_list local = args->form ? args->results :
					     (struct ioc_list){ msg->msg_iov, msg->iov_count };
	struct msg_rma_iov targets[MSG_MAX_TARGETS];
	struct iovec iov[MSG_IOV_LIMIT];
	uint8_t payload[2 * MSG_MAX_ATOMIC];
	struct msg_op_args op_args = {
		.data = msg->data,
		.context = msg->context,
		.cq_flags = FI_ATOMIC | (args->form ? FI_READ : FI_WRITE),
		.flags = args->form ? MSG_OP_READ : 0,
		.atomic = BRAID_ATOMIC(braid_fi_atomic_op(msg->op),
				       braid_fi_datatype(msg->datatype)) |
			  (args->form ? BRAID_ATOMIC_FETCH : 0),
		.payload = payload,
	};
	struct braid_fi_operands operands;
	size_t length;
	int err;

	if (unlikely(flags & ~ATOMIC_FLAGS))
		return -FI_EBADFLAGS;
	if (unlikely(!is_supported(msg->datatype, msg->op, args->form)))
		return -FI_EOPNOTSUPP;
	length = to_iovec(local, element_size(msg->datatype), iov);
	if (unlikely(length > MSG_MAX_ATOMIC))
		return length == SIZE_MAX ? -FI_EINVAL : -FI_EMSGSIZE;
	/* The payload is always copied, so FI_INJECT needs no handling. */
	err = braid_fi_prepare(ep, FI_ATOMIC, iov, local.count, &op_args)   ?:
		      braid_fi_transmit_flags(&op_args, flags & ~FI_INJECT) ?:
		      set_targets(msg, &op_args, targets)		    ?:
		      list_operands(args, length, &operands);
	if (unlikely(err))
		return err;
	if (unlikely(flags & FI_TRIGGER))
		return braid_fi_defer(ep, &op_args, flags, NULL, &msg->addr, msg_rma, &operands);
	braid_fi_gather_operands(&operands, length, payload);
	return braid_fi_submit(ep, &op_args, flags, NULL, &msg->addr, msg_rma);
}

static ssize_t post(struct fid_ep *fid, const struct atomic_args *args, uint64_t flags)
{
	return submit(fid, args, braid_fi_reported(&braid_fi_ep_of(fid)->tx, flags));
}

static ssize_t write_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post(fid, &(struct atomic_args){ .msg = msg }, flags);
}

static ssize_t fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			 struct fi_ioc *results, void **result_desc, size_t result_count,
			 uint64_t flags)
{
	return post(fid,
		    &(struct atomic_args){ FI_FETCH_ATOMIC, msg,
					   .results = { results, result_count } },
		    flags);
}

static ssize_t compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *comparands, void **compare_desc,
			   size_t compare_count, struct fi_ioc *results, void **result_desc,
			   size_t result_count, uint64_t flags)
{
	return post(fid,
		    &(struct atomic_args){ FI_COMPARE_ATOMIC,
					   msg,
					   { comparands, compare_count },
					   { results, result_count } },
		    flags);
}

/* Builds a struct fi_msg_atomic with one target, whose length the operands decide. */
#define MESSAGE(iov, count, to, address, key, type, op, context)                                  \
	(&(const struct fi_msg_atomic){ (iov), NULL, (count), (to),                               \
					&(const struct fi_rma_ioc){ (address), SIZE_MAX, (key) }, \
					1, (type), (op), (context), 0 })
#define IOC(buffer, count) (&(struct fi_ioc){ (void *)(buffer), (count) })

static ssize_t write_iov(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			 fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
			 enum fi_op op, void *context)
{
	return write_msg(fid, MESSAGE(iov, count, to, address, key, type, op, context),
			 braid_fi_tx_flags(fid));
}

static ssize_t write_atomic(struct fid_ep *fid, const void *buffer, size_t count, void *desc,
			    fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
			    enum fi_op op, void *context)
{
	return write_iov(fid, IOC(buffer, count), NULL, 1, to, address, key, type, op, context);
}

static ssize_t inject(struct fid_ep *fid, const void *buffer, size_t count, fi_addr_t to,
		      uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op)
{
	return submit(fid,
		      &(struct atomic_args){ .msg = MESSAGE(IOC(buffer, count), 1, to, address, key,
							    type, op, NULL) },
		      0);
}

static ssize_t fetch_iov(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			 struct fi_ioc *results, void **result_desc, size_t result_count,
			 fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
			 enum fi_op op, void *context)
{
	return fetch_msg(fid, MESSAGE(iov, count, to, address, key, type, op, context), results,
			 NULL, result_count, braid_fi_tx_flags(fid));
}

static ssize_t fetch(struct fid_ep *fid, const void *buffer, size_t count, void *desc, void *result,
		     void *result_desc, fi_addr_t to, uint64_t address, uint64_t key,
		     enum fi_datatype type, enum fi_op op, void *context)
{
	return fetch_iov(fid, IOC(buffer, count), NULL, 1, IOC(result, count), NULL, 1, to, address,
			 key, type, op, context);
}

static ssize_t compare_iov(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			   const struct fi_ioc *comparands, void **compare_desc,
			   size_t compare_count, struct fi_ioc *results, void **result_desc,
			   size_t result_count, fi_addr_t to, uint64_t address, uint64_t key,
			   enum fi_datatype type, enum fi_op op, void *context)
{
	return compare_msg(fid, MESSAGE(iov, count, to, address, key, type, op, context),
			   comparands, NULL, compare_count, results, NULL, result_count,
			   braid_fi_tx_flags(fid));
}

static ssize_t compare(struct fid_ep *fid, const void *buffer, size_t count, void *desc,
		       const void *comparand, void *compare_desc, void *result, void *result_desc,
		       fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
		       enum fi_op op, void *context)
{
	return compare_iov(fid, IOC(buffer, count), NULL, 1, IOC(comparand, count), NULL, 1,
			   IOC(result, count), NULL, 1, to, address, key, type, op, context);
}

static int max_count(enum fi_datatype type, enum fi_op op, uint64_t form, size_t *count)
{
	if (!is_supported(type, op, form))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = MSG_MAX_ATOMIC / element_size(type);
	return 0;
}

static int write_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return max_count(type, op, 0, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return max_count(type, op, FI_FETCH_ATOMIC, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return max_count(type, op, FI_COMPARE_ATOMIC, count);
}

int braid_fi_query_atomic(struct fid_domain *fid, enum fi_datatype type, enum fi_op op,
			  struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return -FI_EBADFLAGS;
	if (attr && is_supported(type, op, flags))
		attr->size = element_size(type);
	return max_count(type, op, flags, attr ? &attr->count : NULL);
}

struct fi_ops_atomic braid_fi_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = write_atomic,
	.writev = write_iov,
	.writemsg = write_msg,
	.inject = inject,
	.readwrite = fetch,
	.readwritev = fetch_iov,
	.readwritemsg = fetch_msg,
	.compwrite = compare,
	.compwritev = compare_iov,
	.compwritemsg = compare_msg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
