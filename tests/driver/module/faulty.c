// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A module that triggers one deliberate bug as it loads, to prove that the debug kernel's checkers
 * report it: insmod faulty.ko bug=NAME
 */
#include <linux/device.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/slab.h>

#define SIZE 256

/* A stale pointer on a stack can hide one leak from kmemleak, but not all of these. */
#define LEAKS 16

static char *bug = "";
module_param(bug, charp, 0);
MODULE_PARM_DESC(bug, "The name of the function to call");

static int leak(void)
{
	for (int i = 0; i < LEAKS; i++) {
		if (!kzalloc(SIZE, GFP_KERNEL))
			return -ENOMEM;
	}
	return 0;
}

static int use_after_free(void)
{
	char *bytes = kzalloc(SIZE, GFP_KERNEL);

	if (!bytes)
		return -ENOMEM;
	kfree(bytes);
	OPTIMIZER_HIDE_VAR(bytes);
	READ_ONCE(*bytes);
	return 0;
}

static void nest(struct mutex *outer, struct mutex *inner)
{
	mutex_lock(outer);
	mutex_lock(inner);
	mutex_unlock(inner);
	mutex_unlock(outer);
}

static int lock_in_both_orders(void)
{
	static DEFINE_MUTEX(first);
	static DEFINE_MUTEX(second);

	nest(&first, &second);
	nest(&second, &first);
	return 0;
}

static int allocate_under_a_spinlock(void)
{
	static DEFINE_SPINLOCK(lock);

	guard(spinlock)(&lock);
	kfree(kzalloc(SIZE, GFP_KERNEL));
	return 0;
}

static int unmap_another_size(void)
{
	struct pci_dev *pci __free(pci_dev_put) = pci_get_device(PCI_ANY_ID, PCI_ANY_ID, NULL);
	char *bytes __free(kfree) = kzalloc(SIZE, GFP_KERNEL);
	dma_addr_t dma;

	if (!pci || !bytes)
		return -ENOMEM;
	dma = dma_map_single(&pci->dev, bytes, SIZE, DMA_TO_DEVICE);
	if (dma_mapping_error(&pci->dev, dma))
		return -ENOMEM;
	dma_unmap_single(&pci->dev, dma, SIZE / 2, DMA_TO_DEVICE);
	return 0;
}

static const struct {
	const char *name;
	int (*trigger)(void);
} bugs[] = {
	{ "leak", leak },
	{ "use_after_free", use_after_free },
	{ "lock_in_both_orders", lock_in_both_orders },
	{ "allocate_under_a_spinlock", allocate_under_a_spinlock },
	{ "unmap_another_size", unmap_another_size },
};

static int __init faulty_init(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(bugs); i++) {
		if (!strcmp(bug, bugs[i].name))
			return bugs[i].trigger();
	}
	return -EINVAL;
}

static void __exit faulty_exit(void)
{
}

module_init(faulty_init);
module_exit(faulty_exit);
MODULE_DESCRIPTION("Bugs for a debug kernel to find");
MODULE_LICENSE("Dual BSD/GPL");
