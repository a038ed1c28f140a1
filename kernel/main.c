// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The PCI driver. A reset is a removal followed by a probe, so that there is one
 * way for a device to go and one for it to come. Between them drvdata is NULL.
 */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "braid.h"

static void nic_died(struct braid_admin *admin)
{
	struct braid_dev *dev = container_of(admin, struct braid_dev, admin);

	braid_contexts_mark_gone(dev);
	braid_wake_consumers(dev);
}

static int start_device(struct braid_dev *dev)
{
	struct pci_dev *pci = dev->function.pci;
	int err;

	err = pci_alloc_irq_vectors(pci, BRAID_VECTORS, BRAID_VECTORS, PCI_IRQ_MSIX);
	if (err < 0)
		return err;
	err = braid_admin_open(&dev->admin, &dev->function, nic_died);
	if (err)
		goto free_vectors;
	err = pci_request_irq(pci, BRAID_VECTOR_COMPLETION, braid_completion_interrupt, NULL, dev,
			      "braid-completion@%s", pci_name(pci));
	if (err)
		goto close_admin;
	err = braid_register(dev);
	if (err)
		goto free_irq;
	braid_debugfs_add(dev);
	return 0;

free_irq:
	pci_free_irq(pci, BRAID_VECTOR_COMPLETION, dev);
close_admin:
	braid_admin_halt(&dev->admin);
	braid_admin_close(&dev->admin);
free_vectors:
	pci_free_irq_vectors(pci);
	return err;
}

static void stop_device(struct braid_dev *dev)
{
	struct pci_dev *pci = dev->function.pci;

	/* First, so that nothing which unregistering waits for is waiting for the NIC. */
	braid_admin_halt(&dev->admin);
	debugfs_remove_recursive(dev->debugfs);
	ib_unregister_device(&dev->ib);
	pci_free_irq(pci, BRAID_VECTOR_COMPLETION, dev);
	braid_admin_close(&dev->admin);
	pci_free_irq_vectors(pci);
}

static int add_device(struct pci_dev *pci)
{
	/* To lockdep, all arrays that one file sets up are alike. Only this one is for interrupts. */
	static struct lock_class_key cqs_class;
	struct braid_dev *dev = ib_alloc_device(braid_dev, ib);
	int err;

	if (!dev)
		return -ENOMEM;
	xa_init_flags(&dev->contexts, XA_FLAGS_ALLOC);
	xa_init_flags(&dev->cqs, XA_FLAGS_LOCK_IRQ);
	lockdep_set_class(&dev->cqs.xa_lock, &cqs_class);
	ida_init(&dev->pds);
	braid_quotas_init(&dev->quotas);

	err = braid_function_open(&dev->function, pci);
	if (err)
		goto free_device;
	err = start_device(dev);
	if (err)
		goto close_function;
	pci_set_drvdata(pci, dev);
	return 0;

close_function:
	braid_function_close(&dev->function);
free_device:
	ib_dealloc_device(&dev->ib);
	return err;
}

static void remove_device(struct pci_dev *pci)
{
	struct braid_dev *dev = pci_get_drvdata(pci);

	if (!dev)
		return;
	pci_set_drvdata(pci, NULL);
	stop_device(dev);
	braid_function_close(&dev->function);
	xa_destroy(&dev->contexts);
	xa_destroy(&dev->cqs);
	ida_destroy(&dev->pds);
	ib_dealloc_device(&dev->ib);
}

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	return add_device(pci);
}

static void reset_done(struct pci_dev *pci)
{
	int err = add_device(pci);

	if (err)
		pci_err(pci, "the NIC did not come back from its reset: %pe\n", ERR_PTR(err));
}

/* The next kernel, after a kexec, must not find the NIC writing to its memory. */
static void shutdown(struct pci_dev *pci)
{
	struct braid_dev *dev = pci_get_drvdata(pci);

	if (dev)
		braid_admin_halt(&dev->admin);
}

static const struct pci_device_id ids[] = {
	{ PCI_DEVICE(BRAID_PCI_VENDOR, BRAID_PCI_DEVICE) },
	{},
};
MODULE_DEVICE_TABLE(pci, ids);

static const struct pci_error_handlers reset_handlers = {
	.reset_prepare = remove_device,
	.reset_done = reset_done,
};

static struct pci_driver braid_driver = {
	.name = KBUILD_MODNAME,
	.id_table = ids,
	.probe = probe,
	.remove = remove_device,
	.shutdown = shutdown,
	.err_handler = &reset_handlers,
};
module_pci_driver(braid_driver);

MODULE_DESCRIPTION("Braid RDMA NIC");
#ifdef BRAID_VERSION
MODULE_VERSION(BRAID_VERSION);
#endif
MODULE_LICENSE("Dual BSD/GPL");
/* Processes need it, and on newer kernels no symbol of ours pulls it in. */
MODULE_SOFTDEP("pre: ib_uverbs");
