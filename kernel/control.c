// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/dma-mapping.h>
#include <linux/iopoll.h>

#include "control.h"

#define ABSENT U32_MAX
#define STALLED (U32_MAX - 1)

#define STALL_MS 1000
#define RESET_POLL_US 1000
#define RESET_TIMEOUT_US (2 * USEC_PER_SEC)

/*
 * An absent NIC reads as all ones at once. QEMU also gives all ones, after some
 * seconds, for a NIC that is merely stopped; that one may yet write to memory.
 */
static u32 read_state(struct braid_function *function)
{
	ktime_t start = ktime_get();
	u32 state = readl(function->regs + BRAID_REG_STATE);

	if (state == ABSENT && ktime_ms_delta(ktime_get(), start) >= STALL_MS)
		return STALLED;
	return state;
}

bool braid_function_failed(struct braid_function *function)
{
	return read_state(function) == BRAID_STATE_FAILED;
}

bool braid_function_reset(struct braid_function *function)
{
	u32 state;

	writel(BRAID_CONTROL_RESET, function->regs + BRAID_REG_CONTROL);
	read_poll_timeout(read_state, state, state == BRAID_STATE_RESET || state >= STALLED,
			  RESET_POLL_US, RESET_TIMEOUT_US, false, function);
	return state == BRAID_STATE_RESET || state == ABSENT;
}

int braid_function_start(struct braid_function *function, dma_addr_t admin_area)
{
	pci_set_master(function->pci);
	writel(lower_32_bits(admin_area), function->regs + BRAID_REG_ADMIN_LOW);
	writel(upper_32_bits(admin_area), function->regs + BRAID_REG_ADMIN_HIGH);
	writel(BRAID_CONTROL_START, function->regs + BRAID_REG_CONTROL);
	if (read_state(function) != BRAID_STATE_RUNNING) {
		pci_err(function->pci,
			"the NIC does not start: it needs guest memory that is shared (memory-backend-memfd,share=on)\n");
		return -EIO;
	}
	return 0;
}

static int check_identity(struct braid_function *function)
{
	struct pci_dev *pci = function->pci;
	u32 version = readl(function->regs + BRAID_REG_VERSION);

	if (version == ABSENT) {
		pci_err(pci, "the NIC does not answer: is braid-nic running?\n");
		return -EIO;
	}
	if (version != BRAID_DEVICE_VERSION) {
		pci_err(pci,
			"the NIC has device version %u and this driver %u: use braid-nic and braid.ko from one release\n",
			version, BRAID_DEVICE_VERSION);
		return -EPROTO;
	}
	return 0;
}

static bool has_bars(struct pci_dev *pci)
{
	return pci_resource_len(pci, BRAID_BAR_REGS) >= BRAID_REGS_SIZE &&
	       pci_resource_len(pci, BRAID_BAR_DOORBELLS) >= BRAID_DOORBELL_PAGES * PAGE_SIZE;
}

int braid_function_open(struct braid_function *function, struct pci_dev *pci)
{
	int err;

	/* The PCI id is an experimental one, which other devices may use too. */
	if (!has_bars(pci))
		return -ENODEV;
	err = dma_set_mask_and_coherent(&pci->dev, DMA_BIT_MASK(64));
	if (err)
		return err;
	dma_set_max_seg_size(&pci->dev, UINT_MAX);

	err = pci_enable_device_mem(pci);
	if (err)
		return err;
	err = pci_request_mem_regions(pci, KBUILD_MODNAME);
	if (err)
		goto disable;
	function->pci = pci;
	function->regs = pci_iomap(pci, BRAID_BAR_REGS, BRAID_REGS_SIZE);
	if (!function->regs) {
		err = -ENOMEM;
		goto release_regions;
	}
	err = check_identity(function);
	if (err)
		goto unmap;
	/* An earlier kernel or driver may have left it running. */
	if (!braid_function_reset(function)) {
		pci_err(pci, "the NIC does not reset: restart braid-nic\n");
		err = -ETIMEDOUT;
		goto unmap;
	}
	return 0;

unmap:
	pci_iounmap(pci, function->regs);
release_regions:
	pci_release_mem_regions(pci);
disable:
	pci_disable_device(pci);
	return err;
}

void braid_function_close(struct braid_function *function)
{
	pci_iounmap(function->pci, function->regs);
	pci_release_mem_regions(function->pci);
	pci_disable_device(function->pci);
}
