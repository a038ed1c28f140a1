// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The limits of FI_HMEM support. test_device_memory.py sets up what each case needs. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "tests/harness/message.h"
#include "tests/harness/pages.h"
#include "tests/harness/region.h"

static void expect_no_provider(struct fi_info *hints)
{
	struct fi_info *infos;

	ASSERT_EQUAL(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &infos), -FI_ENODATA);
	fi_freeinfo(hints);
}

TEST(hmem_is_not_offered)
{
	expect_no_provider(hmem_hints(0));
	ASSERT(!(rma_endpoint_open()->info->caps & FI_HMEM));
}

TEST(hmem_is_only_for_callers_who_register_it_and_want_no_atomics)
{
	struct fi_info *hints = hmem_hints(0);

	ASSERT(endpoint_open_with(hmem_hints(0))->info->domain_attr->mr_mode & FI_MR_HMEM);
	hints->domain_attr->mr_mode &= ~FI_MR_HMEM;
	expect_no_provider(hints);
	expect_no_provider(hmem_hints(FI_ATOMIC));
}

TEST(accelerator_address_is_refused)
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

	ASSERT_EQUAL(fi_mr_regattr(self->domain, &attr, 0, &mr), -FI_EOPNOTSUPP);
	transfer(self, self, MESSAGE(.size = MEDIUM));
}

/* /dev/bar_exporter is a test module that exports a PCI BAR as a dma-buf. */
TEST(dmabuf_in_another_device_is_refused)
{
	struct endpoint *self = endpoint_open_with(hmem_hints(0));
	const struct braid_fi_dmabuf dmabuf = {
		.fd = ioctl(open("/dev/bar_exporter", O_RDONLY), 0),
		.len = PAGE,
	};
	struct fid_mr *mr;

	ASSERT(dmabuf.fd >= 0);
	ASSERT_EQUAL(register_dmabuf(self, &dmabuf, &mr), -FI_EFAULT);
	transfer(self, self, MESSAGE(.size = MEDIUM));
}
