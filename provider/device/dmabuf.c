// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/dmabuf.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static int refuse(struct braid_error *error, int err, const char *why)
{
	return braid_fail(error, err, "cannot register a dma-buf: %s", why ?: strerror(-err));
}

static int pin_whole(struct dmabuf *dmabuf, uint32_t access, struct pinner *pinner,
		     struct braid_error *error)
{
	int err = pin_acquire_dmabuf(pinner, dmabuf->fd, dmabuf->offset, dmabuf->length,
				     dmabuf->address, access, &dmabuf->pin);

	if (!pinner->device->backend->create_dmabuf_region)
		return refuse(
			error, err,
			"the soft NIC reaches only mapped memory (map it, and register that)");
	if (err == -EFAULT)
		return refuse(error, err, "it lies in another device, and " BRAID_HMEM_CURE);
	return err ? refuse(error, err, NULL) : 0;
}

/* The descriptor is for the windows that dmabuf_pin() opens. */
static int keep(struct dmabuf *dmabuf, struct braid_error *error)
{
	int err;

	dmabuf->stand_in = mmap(NULL, dmabuf->length, PROT_NONE,
				MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (dmabuf->stand_in == MAP_FAILED)
		return refuse(error, -errno, NULL);
	dmabuf->fd = fcntl(dmabuf->fd, F_DUPFD_CLOEXEC, 0);
	if (dmabuf->fd >= 0)
		return 0;
	err = refuse(error, -errno, NULL);
	munmap(dmabuf->stand_in, dmabuf->length);
	return err;
}

int dmabuf_open(struct dmabuf *dmabuf, uint32_t access, struct pinner *pinner,
		struct copier *copier, struct braid_error *error)
{
	int err = pin_whole(dmabuf, access, pinner, error);

	if (err)
		return err;
	err = copier_get(copier, pinner, error);
	if (err)
		goto unpin;
	err = keep(dmabuf, error);
	if (err)
		goto put_copier;
	dmabuf->copier = copier;
	return 0;

put_copier:
	copier_put(copier);
unpin:
	pin_release(pinner, &dmabuf->pin);
	return err;
}

void dmabuf_close(struct dmabuf *dmabuf)
{
	pin_release(dmabuf->copier->pinner, &dmabuf->pin);
	copier_put(dmabuf->copier);
	munmap(dmabuf->stand_in, dmabuf->length);
	close(dmabuf->fd);
}

int dmabuf_pin(const struct dmabuf *dmabuf, struct iovec run, uint32_t access, struct pin *pin)
{
	uint64_t address = dmabuf_address(dmabuf, run.iov_base);

	/* A peer gets a key for these bytes alone, and one that can be ended. */
	if (access & BRAID_ACCESS_REMOTE_READ)
		return pin_acquire_dmabuf(dmabuf->copier->pinner, dmabuf->fd,
					  dmabuf->offset + (address - dmabuf->address), run.iov_len,
					  address, access, pin);
	*pin = (struct pin){ .region = dmabuf->pin.region, .borrowed = true };
	return 0;
}
