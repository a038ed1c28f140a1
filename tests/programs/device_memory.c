// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Where FI_HMEM stops. tests/test_device_memory.py arranges what each of these needs. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "tests/programs/harness/message.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/region.h"

static void expect_refusal(struct fi_info *hints)
{
	struct fi_info *infos;

	require_equal(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &infos), -FI_ENODATA);
	fi_freeinfo(hints);
}

PROMISE(hmem_is_not_offered)
{
	expect_refusal(hmem_hints(0));
	require(!(rma_endpoint_open()->info->caps & FI_HMEM));
}

PROMISE(hmem_is_only_for_callers_who_register_it_and_want_no_atomics)
{
	struct fi_info *hints = hmem_hints(0);

	require(endpoint_open_with(hmem_hints(0))->info->domain_attr->mr_mode & FI_MR_HMEM);
	hints->domain_attr->mr_mode &= ~FI_MR_HMEM;
	expect_refusal(hints);
	expect_refusal(hmem_hints(FI_ATOMIC));
}

PROMISE(accelerator_address_is_refused)
{
	struct endpoint *self = endpoint_open_with(hmem_hints(0));
	const struct iovec range = { (void *)GIB, PAGE };
	const struct fi_mr_attr attr = {
		.mr_iov = &range,
		.iov_count = 1,
		.access = FI_SEND,
		.iface = FI_HMEM_CUDA,
	};
	struct fid_mr *mr;

	require_equal(fi_mr_regattr(self->domain, &attr, 0, &mr), -FI_EOPNOTSUPP);
	transfer(self, self, MESSAGE(.size = MEDIUM));
}

PROMISE(dmabuf_in_another_device_is_refused)
{
	struct endpoint *self = endpoint_open_with(hmem_hints(0));
	const struct braid_fi_dmabuf dmabuf = {
		.fd = ioctl(open("/dev/bar_exporter", O_RDONLY), 0),
		.len = PAGE,
	};
	struct fid_mr *mr;

	require(dmabuf.fd >= 0);
	require_equal(register_dmabuf(self, &dmabuf, &mr), -FI_EFAULT);
	transfer(self, self, MESSAGE(.size = MEDIUM));
}
