// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Transfers whose buffers lie in a dma-buf, which only their descriptors tell. */
#include "provider/fabric/mr.h"

/* Without FI_MR_LOCAL a descriptor may be anything, so it is looked up and never followed. */
static struct braid_fi_mr *find_dmabuf(const struct braid_fi_domain *domain, const void *descriptor)
{
	uint64_t hash = braid_fi_hash_descriptor(descriptor);

	hash_for_each_match(link, &domain->dmabufs, hash)
		return container_of(link, struct braid_fi_mr, by_descriptor);
	return NULL;
}

/* Points the request at a copy of its pieces, in which those in a dma-buf have stand-ins. */
static int translate(const struct braid_fi_domain *domain, void **descriptors,
		     struct msg_request *request, struct iovec pieces[VECTOR_MAX_PIECES])
{
	bool writes = request->label & (FI_RECV | FI_READ);

	for (size_t i = 0; i < request->piece_count; i++) {
		struct braid_fi_mr *mr = find_dmabuf(domain, descriptors[i]);
		uint64_t offset;

		pieces[i] = request->pieces[i];
		if (!mr || !pieces[i].iov_len)
			continue;
		offset = (uintptr_t)pieces[i].iov_base - mr->address;
		if (!range_fits(offset, pieces[i].iov_len, mr->length) ||
		    (request->dmabuf && request->dmabuf != &mr->dmabuf))
			return -FI_EINVAL;
		if (writes && !mr->writable)
			return -FI_EACCES;
		request->dmabuf = &mr->dmabuf;
		pieces[i].iov_base = mr->dmabuf.stand_in + offset;
	}
	request->pieces = pieces;
	return 0;
}

/* The region may be closed as soon as the call returns, so nothing may be left that names it. */
static int inject_copy(const struct braid_fi_ep *ep, struct msg_request request,
		       braid_fi_post *post)
{
	uint8_t bytes[MSG_MAX_INJECT];
	const struct iovec copy = { bytes, request.length };
	struct vector vector = {};

	vector_set(&vector, request.pieces, request.piece_count, request.dmabuf);
	vector_read(&vector, 0, bytes, request.length);
	if (request.dmabuf->copier->failed)
		return -FI_EIO;
	request.pieces = &copy;
	request.piece_count = 1;
	request.dmabuf = NULL;
	return post(ep->endpoint, &request);
}

int braid_fi_post_translated(const struct braid_fi_ep *ep, struct msg_request request,
			     void **descriptors, braid_fi_post *post)
{
	struct iovec pieces[VECTOR_MAX_PIECES] = {};
	int err = translate(ep->domain, descriptors, &request, pieces);

	if (err)
		return err;
	if (request.dmabuf && request.flags & REQUEST_INJECT)
		return inject_copy(ep, request, post);
	return post(ep->endpoint, &request);
}
