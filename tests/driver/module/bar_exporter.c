// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Exports a page of another PCI device's BAR as a dma-buf, as a GPU's driver does.
 * Any ioctl on /dev/bar_exporter returns a descriptor for it.
 */
#include <linux/dma-buf.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/slab.h>

static phys_addr_t bar;

static struct sg_table *map_bar(struct dma_buf_attachment *attachment,
				enum dma_data_direction direction)
{
	struct sg_table *table = kzalloc(sizeof(*table), GFP_KERNEL);

	if (!table || sg_alloc_table(table, 1, GFP_KERNEL))
		goto free_table;
	sg_dma_len(table->sgl) = PAGE_SIZE;
	sg_dma_address(table->sgl) = dma_map_resource(attachment->dev, bar, PAGE_SIZE, direction,
						      0);
	if (!dma_mapping_error(attachment->dev, sg_dma_address(table->sgl)))
		return table;
	sg_free_table(table);
free_table:
	kfree(table);
	return ERR_PTR(-ENOMEM);
}

static void unmap_bar(struct dma_buf_attachment *attachment, struct sg_table *table,
		      enum dma_data_direction direction)
{
	dma_unmap_resource(attachment->dev, sg_dma_address(table->sgl), PAGE_SIZE, direction, 0);
	sg_free_table(table);
	kfree(table);
}

static void release_bar(struct dma_buf *dmabuf)
{
}

static const struct dma_buf_ops bar_ops = {
	.map_dma_buf = map_bar,
	.unmap_dma_buf = unmap_bar,
	.release = release_bar,
};

static long export_bar(struct file *file, unsigned int command, unsigned long argument)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;
	int fd;

	info.ops = &bar_ops;
	info.size = PAGE_SIZE;
	info.flags = O_RDWR;
	info.priv = &bar;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	fd = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dmabuf);
	return fd;
}

static const struct file_operations exporter_ops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = export_bar,
};

static struct miscdevice exporter = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &exporter_ops,
};

static int __init exporter_init(void)
{
	struct pci_dev *device = NULL;

	for_each_pci_dev(device)
	{
		if (device->driver && !strcmp(device->driver->name, "braid"))
			continue;
		for (int i = 0; i < PCI_STD_NUM_BARS; i++) {
			if (pci_resource_flags(device, i) & IORESOURCE_MEM &&
			    pci_resource_len(device, i) >= PAGE_SIZE)
				bar = pci_resource_start(device, i);
		}
	}
	return bar ? misc_register(&exporter) : -ENODEV;
}
module_init(exporter_init);

static void __exit exporter_exit(void)
{
	misc_deregister(&exporter);
}
module_exit(exporter_exit);

/* MODULE_IMPORT_NS() takes a bare name before Linux 6.13, and a string since. */
MODULE_INFO(import_ns, "DMA_BUF");
MODULE_DESCRIPTION("Exports a PCI BAR as a dma-buf, for Braid's tests");
MODULE_LICENSE("Dual BSD/GPL");
