// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The fi_atomic calls. Each becomes a struct call and flags, then a request. */
#include <rdma/fi_atomic.h>

#include "provider/fabric/request.h"
#include "uapi/braid_atomic.h"

#define ATOMIC_FLAGS (BRAID_TX_FLAGS | FI_ATOMIC | FI_READ | FI_WRITE)

#define SAME(ours, theirs) ((int)(ours) == (int)(theirs))
static_assert(SAME(BRAID_INT8, FI_INT8) && SAME(BRAID_DOUBLE, FI_DOUBLE) &&
		      SAME(BRAID_ATOMIC_MIN, FI_MIN) && SAME(BRAID_ATOMIC_READ, FI_ATOMIC_READ) &&
		      SAME(BRAID_ATOMIC_SWAP_MASKED, FI_MSWAP),
	      "the NIC numbers them as libfabric does");

struct elements {
	const struct fi_ioc *pieces;
	size_t count;
};

struct call {
	uint64_t form; /* zero, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC */
	const struct fi_msg_atomic *msg;
	struct elements comparands;
	struct elements results;
};

static bool is_offered(enum fi_datatype type, enum fi_op op, uint64_t form)
{
	return braid_atomic_valid(op, type) &&
	       braid_atomic_compares((int)op) == (form == FI_COMPARE_ATOMIC) &&
	       (op != FI_ATOMIC_READ || form);
}

/* Returns their length in bytes; more than MSG_MAX_ATOMIC if there are too many of anything. */
static size_t to_pieces(struct elements elements, size_t size, struct iovec *pieces)
{
	size_t length = 0;

	if (elements.count > VECTOR_MAX_PIECES || (elements.count && !elements.pieces))
		return SIZE_MAX;
	for (size_t i = 0; i < elements.count; i++) {
		pieces[i].iov_base = elements.pieces[i].addr;
		pieces[i].iov_len = size * min_u64(elements.pieces[i].count, MSG_MAX_ATOMIC + 1);
		length += pieces[i].iov_len;
	}
	return length;
}

static bool gather(struct elements elements, size_t size, void *to, size_t length)
{
	struct vector vector = {};

	if (to_pieces(elements, size, vector.pieces) != length)
		return false;
	vector_read(&vector, 0, to, length);
	return true;
}

/* Lays out the operands, and after them any comparands. */
static int collect(const struct call *call, size_t length, uint8_t *payload)
{
	const struct fi_msg_atomic *msg = call->msg;
	size_t size = braid_atomic_size((int)msg->datatype);

	if (msg->op == FI_ATOMIC_READ)
		memset(payload, 0, length);
	else if (!gather((struct elements){ msg->msg_iov, msg->iov_count }, size, payload, length))
		return -FI_EINVAL;
	if (call->form == FI_COMPARE_ATOMIC &&
	    !gather(call->comparands, size, payload + length, length))
		return -FI_EINVAL;
	return 0;
}

static int aim(const struct fi_msg_atomic *msg, struct msg_request *request,
	       struct msg_window *targets)
{
	uint64_t size = braid_atomic_size((int)msg->datatype), room = 0;

	if (msg->rma_iov_count > MSG_MAX_TARGETS || (msg->rma_iov_count && !msg->rma_iov))
		return -FI_EINVAL;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_ioc *target = &msg->rma_iov[i];

		targets[i] = (struct msg_window){ target->addr,
						  size * min_u64(target->count, MSG_MAX_ATOMIC),
						  target->key };
		room += targets[i].length;
	}
	request->targets = targets;
	request->target_count = msg->rma_iov_count;
	return room < request->length ? -FI_EINVAL : 0;
}

/* Here FI_COMPLETION alone decides whether success is reported. */
static ssize_t perform(struct fid_ep *fid, const struct call *call, uint64_t flags)
{
	const struct fi_msg_atomic *msg = call->msg;
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	/* The request's own buffer is for the results. With none, it only gives the length. */
	struct elements own = call->form ? call->results :
					   (struct elements){ msg->msg_iov, msg->iov_count };
	struct msg_window targets[MSG_MAX_TARGETS];
	struct iovec pieces[VECTOR_MAX_PIECES];
	uint8_t payload[2 * MSG_MAX_ATOMIC];
	struct msg_request request = {
		.data = msg->data,
		.context = msg->context,
		.label = FI_ATOMIC | (call->form ? FI_READ : FI_WRITE),
		.flags = call->form ? REQUEST_READ : 0,
		.atomic = BRAID_ATOMIC(msg->op, msg->datatype) |
			  (call->form ? BRAID_ATOMIC_FETCH : 0),
		.payload = payload,
	};
	size_t length;

	if (unlikely(flags & ~ATOMIC_FLAGS))
		return -FI_EBADFLAGS;
	if (unlikely(!is_offered(msg->datatype, msg->op, call->form)))
		return -FI_EOPNOTSUPP;
	length = to_pieces(own, braid_atomic_size((int)msg->datatype), pieces);
	if (unlikely(length > MSG_MAX_ATOMIC))
		return length == SIZE_MAX ? -FI_EINVAL : -FI_EMSGSIZE;
	/* The payload is always copied, so every atomic is as good as injected. */
	return braid_fi_prepare(ep, FI_ATOMIC, pieces, own.count, &request)  ?:
		       braid_fi_transmit_flags(&request, flags & ~FI_INJECT) ?:
		       aim(msg, &request, targets)			     ?:
		       collect(call, length, payload)			     ?:
		       braid_fi_submit(ep, &request, NULL, &msg->addr, msg_rma);
}

static ssize_t post(struct fid_ep *fid, const struct call *call, uint64_t flags)
{
	return perform(fid, call, braid_fi_reported(&braid_fi_ep_of(fid)->tx, flags));
}

static ssize_t plain_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post(fid, &(struct call){ .msg = msg }, flags);
}

static ssize_t fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			 struct fi_ioc *results, void **result_desc, size_t result_count,
			 uint64_t flags)
{
	return post(fid,
		    &(struct call){ FI_FETCH_ATOMIC, msg, .results = { results, result_count } },
		    flags);
}

static ssize_t compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *comparands, void **compare_desc,
			   size_t compare_count, struct fi_ioc *results, void **result_desc,
			   size_t result_count, uint64_t flags)
{
	return post(fid,
		    &(struct call){ FI_COMPARE_ATOMIC,
				    msg,
				    { comparands, compare_count },
				    { results, result_count } },
		    flags);
}

/* A struct fi_msg_atomic with one target of any length. */
#define MESSAGE(iov, count, to, address, key, type, op, context)                                  \
	(&(const struct fi_msg_atomic){ (iov), NULL, (count), (to),                               \
					&(const struct fi_rma_ioc){ (address), SIZE_MAX, (key) }, \
					1, (type), (op), (context), 0 })
#define PIECE(buffer, count) (&(struct fi_ioc){ (void *)(buffer), (count) })

static ssize_t plain_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			    fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
			    enum fi_op op, void *context)
{
	return plain_msg(fid, MESSAGE(iov, count, to, address, key, type, op, context),
			 braid_fi_tx_flags(fid));
}

static ssize_t plain(struct fid_ep *fid, const void *buffer, size_t count, void *desc, fi_addr_t to,
		     uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
		     void *context)
{
	return plain_vector(fid, PIECE(buffer, count), NULL, 1, to, address, key, type, op,
			    context);
}

static ssize_t inject(struct fid_ep *fid, const void *buffer, size_t count, fi_addr_t to,
		      uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op)
{
	return perform(fid,
		       &(struct call){ .msg = MESSAGE(PIECE(buffer, count), 1, to, address, key,
						      type, op, NULL) },
		       0);
}

static ssize_t fetch_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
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
	return fetch_vector(fid, PIECE(buffer, count), NULL, 1, PIECE(result, count), NULL, 1, to,
			    address, key, type, op, context);
}

static ssize_t compare_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			      size_t count, const struct fi_ioc *comparands, void **compare_desc,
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
	return compare_vector(fid, PIECE(buffer, count), NULL, 1, PIECE(comparand, count), NULL, 1,
			      PIECE(result, count), NULL, 1, to, address, key, type, op, context);
}

static int most_elements(enum fi_datatype type, enum fi_op op, uint64_t form, size_t *count)
{
	if (!is_offered(type, op, form))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = MSG_MAX_ATOMIC / braid_atomic_size((int)type);
	return 0;
}

static int plain_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return most_elements(type, op, 0, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return most_elements(type, op, FI_FETCH_ATOMIC, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return most_elements(type, op, FI_COMPARE_ATOMIC, count);
}

int braid_fi_query_atomic(struct fid_domain *fid, enum fi_datatype type, enum fi_op op,
			  struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return -FI_EBADFLAGS;
	if (attr && is_offered(type, op, flags))
		attr->size = braid_atomic_size((int)type);
	return most_elements(type, op, flags, attr ? &attr->count : NULL);
}

struct fi_ops_atomic braid_fi_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = plain,
	.writev = plain_vector,
	.writemsg = plain_msg,
	.inject = inject,
	.readwrite = fetch,
	.readwritev = fetch_vector,
	.readwritemsg = fetch_msg,
	.compwrite = compare,
	.compwritev = compare_vector,
	.compwritemsg = compare_msg,
	.writevalid = plain_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
