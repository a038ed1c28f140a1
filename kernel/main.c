// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The PCI driver: probe, removal, reset and shutdown. A PCI reset is handled as a removal followed
 * by a probe, so that set-up and tear-down each have one code path. Between the two, drvdata is
 * NULL.
 */
#include <linux/debugfs.h>
#include <linux/interrupt.h>
#include <linux/module.h>

#include "braid.h"
#include "mr_notifier.h"

/* Tells every process that the NIC is gone, and wakes those that sleep on a CQ. */
static void braid_on_dead(struct braid_admin *admin)
{
	struct braid_dev *dev = container_of(admin, struct braid_dev, admin);

	braid_ucontexts_mark_gone(dev);
	braid_notify_all_cqs(dev);
}

static irqreturn_t braid_completion_interrupt(int irq, void *data)
{
	braid_dispatch_cq_events(data);
	braid_dispatch_async_events(data);
	return IRQ_HANDLED;
}

static int start_device(struct braid_dev *dev)
{
	struct pci_dev *pdev = dev->hw.pdev;
	int err;

	err = pci_alloc_irq_vectors(pdev, BRAID_VECTORS, BRAID_VECTORS, PCI_IRQ_MSIX);
	if (err < 0)
		return err;
	err = braid_admin_open(&dev->admin, &dev->hw, braid_on_dead);
	if (err)
		goto free_vectors;
	err = pci_request_irq(pdev, BRAID_VECTOR_COMPLETION, braid_completion_interrupt, NULL, dev,
			      "braid-completion@%s", pci_name(pdev));
	if (err)
		goto close_admin;
	err = braid_register_device(dev);
	if (err)
		goto free_irq;
	braid_debugfs_add(dev);
	return 0;

free_irq:
	pci_free_irq(pdev, BRAID_VECTOR_COMPLETION, dev);
close_admin:
	braid_admin_halt(&dev->admin);
	braid_admin_close(&dev->admin);
free_vectors:
	pci_free_irq_vectors(pdev);
	return err;
}

static void stop_device(struct braid_dev *dev)
{
	struct pci_dev *pdev = dev->hw.pdev;

	WRITE_ONCE(dev->removing, true);
	/* Halt first, or unregistering could wait for a verb that is waiting for the NIC. */
	braid_admin_halt(&dev->admin);
	debugfs_remove_recursive(dev->debugfs);
	ib_unregister_device(&dev->ib);
	pci_free_irq(pdev, BRAID_VECTOR_COMPLETION, dev);
	braid_admin_close(&dev->admin);
	pci_free_irq_vectors(pdev);
}

/*
 * xa_init_flags() puts all the xarrays of one source file in one lockdep class. Those that the
 * interrupt handler locks need a class of their own.
 */
static void init_irq_xarray(struct xarray *xarray)
{
	static struct lock_class_key irq_class;

	xa_init_flags(xarray, XA_FLAGS_LOCK_IRQ);
	lockdep_set_class(&xarray->xa_lock, &irq_class);
}

static int braid_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct braid_dev *dev = ib_alloc_device(braid_dev, ib);
	int err;

	if (!dev)
		return -ENOMEM;
	xa_init_flags(&dev->ucontexts, XA_FLAGS_ALLOC);
	init_irq_xarray(&dev->cqs);
	init_irq_xarray(&dev->qps);
	init_irq_xarray(&dev->srqs);
	ida_init(&dev->pds);
	braid_quotas_init(&dev->quotas);

	err = braid_hw_open(&dev->hw, pdev);
	if (err)
		goto free_device;
	err = start_device(dev);
	if (err)
		goto close_function;
	pci_set_drvdata(pdev, dev);
	return 0;

close_function:
	braid_hw_close(&dev->hw);
free_device:
	ib_dealloc_device(&dev->ib);
	return err;
}

static void braid_remove(struct pci_dev *pdev)
{
	struct braid_dev *dev = pci_get_drvdata(pdev);

	if (!dev)
		return;
	pci_set_drvdata(pdev, NULL);
	stop_device(dev);
	braid_hw_close(&dev->hw);
	xa_destroy(&dev->ucontexts);
	xa_destroy(&dev->cqs);
	xa_destroy(&dev->qps);
	xa_destroy(&dev->srqs);
	ida_destroy(&dev->pds);
	ib_dealloc_device(&dev->ib);
}

static void braid_reset_done(struct pci_dev *pdev)
{
	int err = braid_probe(pdev, NULL);

	if (err)
		pci_err(pdev, "the NIC did not come back from its reset: %pe\n", ERR_PTR(err));
}

/* Stops DMA, so that the NIC cannot corrupt the next kernel's memory after a kexec. */
static void braid_shutdown(struct pci_dev *pdev)
{
	struct braid_dev *dev = pci_get_drvdata(pdev);

	if (dev)
		braid_admin_halt(&dev->admin);
}

static const struct pci_device_id braid_pci_ids[] = {
	{ PCI_DEVICE(BRAID_PCI_VENDOR, BRAID_PCI_DEVICE) },
	{},
};
MODULE_DEVICE_TABLE(pci, braid_pci_ids);

static const struct pci_error_handlers braid_err_handlers = {
	.reset_prepare = braid_remove,
	.reset_done = braid_reset_done,
};

static struct pci_driver braid_driver = {
	.name = KBUILD_MODNAME,
	.id_table = braid_pci_ids,
	.probe = braid_probe,
	.remove = braid_remove,
	.shutdown = braid_shutdown,
	.err_handler = &braid_err_handlers,
};

static int __init braid_init(void)
{
	int err = braid_mr_notifier_init();

	if (err)
		return err;
	err = pci_register_driver(&braid_driver);
	if (err)
		braid_mr_notifier_exit();
	return err;
}
module_init(braid_init);

static void __exit braid_exit(void)
{
	pci_unregister_driver(&braid_driver);
	braid_mr_notifier_exit();
}
module_exit(braid_exit);

MODULE_DESCRIPTION("Braid RDMA NIC");
#ifdef BRAID_VERSION
MODULE_VERSION(BRAID_VERSION);
#endif
MODULE_LICENSE("Dual BSD/GPL");
/* User space needs ib_uverbs, and on newer kernels no symbol that we use pulls it in. */
MODULE_SOFTDEP("pre: ib_uverbs");
