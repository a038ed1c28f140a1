// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The slow paths that translate an operation's arguments: unusual peers, and dma-bufs.
 *
 * Only an iovec's descriptor shows that its address lies in a dma-buf. Such an address is
 * translated to a placeholder address (see libbraid/device/dmabuf.h), by which the lower layers tell
 * it from host memory.
 */
#include "provider/libfabric/cm.h"
#include "provider/libfabric/mr.h"
#include "provider/libfabric/request.h"

int braid_fi_find_peer(const struct braid_fi_ep *ep, fi_addr_t peer, struct braid_address *context,
		       const struct braid_address **found)
{
	if (ep->connection) {
		*found = braid_fi_connection_peer(ep->connection);
		return *found ? 0 : REFUSE(-FI_ENOTCONN, "the endpoint is not connected");
	}
	*found = braid_fi_av_context(ep->av, peer, context);
	return *found ?
		       0 :
		       REFUSE(-FI_EINVAL, "address %" PRIu64 " is not in the address vector", peer);
}

never_inline int braid_fi_post_to_found(const struct braid_fi_ep *ep,
					const struct msg_op_args *args, void **descriptors,
					fi_addr_t peer, braid_fi_post *post)
{
	struct msg_op_args found = *args;
	struct braid_address context;

	return braid_fi_find_peer(ep, peer, &context, &found.peer) ?:
		       braid_fi_post_args(ep, &found, descriptors, post);
}

/*
 * Without FI_MR_LOCAL a descriptor may be garbage, so it is looked up and never dereferenced. The
 * hash is one-to-one, so equal hashes mean equal descriptors.
 */
static struct braid_fi_mr *find_dmabuf(const struct braid_fi_domain *domain, const void *descriptor)
{
	uint64_t hash = braid_fi_hash_descriptor(descriptor);

	hash_for_each_match(node, &domain->dmabufs, hash)
		return container_of(node, struct braid_fi_mr, node);
	return NULL;
}

/*
 * Copies the operation's iovecs into iov, with placeholder addresses for those in a dma-buf, and
 * points the operation at the copy. One operation may use only one dma-buf.
 */
static int translate(const struct braid_fi_domain *domain, void **descriptors,
		     struct msg_op_args *args, struct iovec iov[MSG_IOV_LIMIT])
{
	bool writes = args->cq_flags & (FI_RECV | FI_READ);

	for (size_t i = 0; i < args->iov_count; i++) {
		struct braid_fi_mr *mr = find_dmabuf(domain, descriptors[i]);
		uint64_t offset;

		iov[i] = args->iov[i];
		if (!mr || !iov[i].iov_len)
			continue;
		offset = (uintptr_t)iov[i].iov_base - mr->address;
		if (!range_fits(offset, iov[i].iov_len, mr->length) ||
		    (args->dmabuf && args->dmabuf != &mr->dmabuf))
			return REFUSE(-FI_EINVAL, "the buffer is not within one dma-buf MR");
		if (writes && !mr->writable)
			return REFUSE(-FI_EACCES, "the dma-buf MR was registered read-only");
		args->dmabuf = &mr->dmabuf;
		iov[i].iov_base = mr->dmabuf.placeholder + offset;
	}
	args->iov = iov;
	return 0;
}

/*
 * The application may close the MR as soon as an inject returns, so the data is first copied to
 * host memory.
 */
static int inject_copy(const struct braid_fi_ep *ep, struct msg_op_args args, braid_fi_post *post)
{
	uint8_t bytes[MSG_MAX_INJECT];
	const struct iovec copy = { bytes, args.length };
	struct msg_iov buffer = {};

	msg_iov_set(&buffer, args.iov, args.iov_count, args.dmabuf);
	msg_iov_read(&buffer, 0, bytes, args.length);
	if (args.dmabuf->hmem_copy->failed)
		return -FI_EIO;
	args.iov = &copy;
	args.iov_count = 1;
	args.dmabuf = NULL;
	return post(ep->endpoint, &args);
}

int braid_fi_post_dmabuf(const struct braid_fi_ep *ep, struct msg_op_args args, void **descriptors,
			 braid_fi_post *post)
{
	struct iovec iov[MSG_IOV_LIMIT] = {};
	int err = translate(ep->domain, descriptors, &args, iov);

	braid_fi_assert_locked(ep->domain);
	if (err)
		return err;
	if (args.dmabuf && args.flags & MSG_OP_INJECT)
		return inject_copy(ep, args, post);
	return post(ep->endpoint, &args);
}
