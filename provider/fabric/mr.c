// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Memory regions. Messages need none, so one for local use is only a handle, and pins nothing. */
#include "provider/fabric/objects.h"

struct braid_fi_mr {
	struct fid_mr fid;
	struct braid_fi_domain *domain;
};

static int mr_close(struct fid *fid)
{
	struct braid_fi_mr *mr = container_of(fid, struct braid_fi_mr, fid.fid);

	braid_fi_domain_release(mr->domain, NULL);
	free(mr);
	return 0;
}

static struct fi_ops mr_fid_ops = CLOSE_ONLY(mr_close);

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **opened)
{
	struct braid_fi_mr *mr;

	if (!attr || attr->iov_count > 1)
		return -FI_EINVAL;
	if (flags)
		return -FI_EBADFLAGS;
	if (attr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		return -FI_EOPNOTSUPP;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->fid.fid = (struct fid){ FI_CLASS_MR, attr->context, &mr_fid_ops };
	mr->fid.mem_desc = mr;
	mr->fid.key = attr->requested_key;
	mr->domain = container_of(fid, struct braid_fi_domain, fid.fid);
	braid_fi_domain_hold(mr->domain);
	*opened = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **opened,
		   void *context)
{
	const struct fi_mr_attr attr = {
		.mr_iov = iov,
		.iov_count = count,
		.access = access,
		.offset = offset,
		.requested_key = requested_key,
		.context = context,
	};

	return mr_regattr(fid, &attr, flags, opened);
}

static int mr_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **opened,
		  void *context)
{
	const struct iovec iov = { (void *)buffer, length };

	return mr_regv(fid, &iov, 1, access, offset, requested_key, flags, opened, context);
}

struct fi_ops_mr braid_fi_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
