// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/iommu.h>
#include <linux/slab.h>

#include "ring.h"

static void release_ring(struct braid_object *object)
{
	struct braid_ring *ring = container_of(object, struct braid_ring, object);

	dma_unmap_single(&object->admin->hw->pdev->dev, ring->dma, ring->mmap_entry.size,
			 DMA_BIDIRECTIONAL);
	braid_mmap_entry_free(&ring->mmap_entry);
	kfree(ring);
}

/*
 * Returns true if the mapping is bounced or not coherent. User space cannot sync, so such a ring
 * would not work. Behind an IOMMU, dma_need_sync() always returns true on Linux 6.1 and on kernels
 * with DMA-API debugging, so the IOMMU is asked directly.
 */
static bool needs_sync(struct device *device, const struct braid_ring *ring)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(device);

	if (!domain || !iommu_is_dma_domain(domain))
		return dma_need_sync(device, ring->dma);
	return !device_iommu_capable(device, IOMMU_CAP_CACHE_COHERENCY) ||
	       iommu_iova_to_phys(domain, ring->dma) != virt_to_phys(ring->mmap_entry.memory);
}

/*
 * Rings use a streaming mapping of ordinary pages, because a process's mapping could not keep
 * memory from dma_alloc_coherent() alive after the device is removed.
 */
static int map_ring(struct device *device, struct braid_ring *ring)
{
	ring->dma = dma_map_single(device, ring->mmap_entry.memory, ring->mmap_entry.size,
				   DMA_BIDIRECTIONAL);
	if (dma_mapping_error(device, ring->dma))
		return -ENOMEM;
	if (needs_sync(device, ring)) {
		dma_unmap_single(device, ring->dma, ring->mmap_entry.size, DMA_BIDIRECTIONAL);
		dev_err_once(device,
			     "queues need DMA that is coherent, and not bounced by swiotlb\n");
		return -EOPNOTSUPP;
	}
	return 0;
}

struct braid_ring *braid_ring_alloc(struct braid_ucontext *ucontext, size_t size)
{
	struct braid_ring *ring = kzalloc(sizeof(*ring), GFP_KERNEL_ACCOUNT);
	struct braid_dev *dev = to_dev(ucontext->ib.device);
	int err;

	if (!ring)
		return ERR_PTR(-ENOMEM);
	err = braid_mmap_entry_alloc(&ring->mmap_entry, size, true);
	if (err)
		goto free_ring;
	err = map_ring(&dev->hw.pdev->dev, ring);
	if (err)
		goto free_memory;
	ring->ucontext = ucontext;
	ring->object.admin = &dev->admin;
	ring->object.release = release_ring;
	return ring;

free_memory:
	braid_mmap_entry_free(&ring->mmap_entry);
free_ring:
	kfree(ring);
	return ERR_PTR(err);
}

void braid_ring_destroy(struct braid_ring *ring)
{
	braid_mmap_entry_remove(ring->ucontext, &ring->mmap_entry);
	braid_object_destroy(&ring->object);
}

/* Only the owner may call mmap(), and it has gone, so mmap_entries_lock is not needed. */
void braid_ring_destroy_async(struct braid_ring *ring)
{
	xa_erase(&ring->ucontext->mmap_entries, ring->mmap_entry.pgoff);
	braid_object_destroy_async(&ring->object);
}
