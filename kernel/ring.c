// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/iommu.h>
#include <linux/slab.h>

#include "ring.h"

static void release_ring(struct braid_object *object)
{
	struct braid_ring *ring = container_of(object, struct braid_ring, object);

	dma_unmap_single(&object->admin->function->pci->dev, ring->dma, ring->shared.size,
			 DMA_BIDIRECTIONAL);
	braid_shared_free(&ring->shared);
	kfree(ring);
}

/*
 * Behind an IOMMU, dma_need_sync() says yes whatever the truth on Linux 6.1, and
 * on any kernel with DMA-API debugging.
 */
static bool needs_sync(struct device *device, const struct braid_ring *ring)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(device);

	if (!domain || !iommu_is_dma_domain(domain))
		return dma_need_sync(device, ring->dma);
	return !device_iommu_capable(device, IOMMU_CAP_CACHE_COHERENCY) ||
	       iommu_iova_to_phys(domain, ring->dma) != virt_to_phys(ring->shared.memory);
}

/* Not dma_alloc_coherent(), whose pages a process's mapping could not keep alive. */
static int map_ring(struct device *device, struct braid_ring *ring)
{
	ring->dma = dma_map_single(device, ring->shared.memory, ring->shared.size,
				   DMA_BIDIRECTIONAL);
	if (dma_mapping_error(device, ring->dma))
		return -ENOMEM;
	if (needs_sync(device, ring)) {
		dma_unmap_single(device, ring->dma, ring->shared.size, DMA_BIDIRECTIONAL);
		dev_err_once(device,
			     "queues need DMA that is coherent, and not bounced by swiotlb\n");
		return -EOPNOTSUPP;
	}
	return 0;
}

struct braid_ring *braid_ring_alloc(struct braid_context *context, size_t size)
{
	struct braid_ring *ring = kzalloc(sizeof(*ring), GFP_KERNEL_ACCOUNT);
	struct braid_dev *dev = to_dev(context->ib.device);
	int err;

	if (!ring)
		return ERR_PTR(-ENOMEM);
	err = braid_shared_alloc(&ring->shared, size, true);
	if (err)
		goto free_ring;
	err = map_ring(&dev->function.pci->dev, ring);
	if (err)
		goto free_memory;
	ring->context = context;
	ring->object.admin = &dev->admin;
	ring->object.release = release_ring;
	return ring;

free_memory:
	braid_shared_free(&ring->shared);
free_ring:
	kfree(ring);
	return ERR_PTR(err);
}

void braid_ring_destroy(struct braid_ring *ring)
{
	braid_context_withdraw(ring->context, &ring->shared);
	braid_object_destroy(&ring->object);
}

/* Only the owner could have been mapping it, so shared_lock is not needed. */
void braid_ring_abandon(struct braid_ring *ring)
{
	xa_erase(&ring->context->shared, ring->shared.page_offset);
	braid_object_abandon(&ring->object);
}
