// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/dma-mapping.h>
#include <linux/iopoll.h>

#include "hw.h"

/* What read_state() returns, besides an enum braid_state. */
#define ABSENT U32_MAX
#define STALLED (U32_MAX - 1)

#define STALL_MS 1000
#define RESET_POLL_US 1000
#define RESET_TIMEOUT_US (2 * USEC_PER_SEC)

/*
 * The registers of an absent NIC read as all ones at once. QEMU also returns all ones when a read
 * from a stopped braid-nic times out, which takes seconds. That NIC may still write to memory when
 * it continues, so a slow read is reported as STALLED.
 */
static u32 read_state(struct braid_hw *hw)
{
	ktime_t start = ktime_get();
	u32 state = readl(hw->regs + BRAID_REG_STATE);

	if (state == ABSENT && ktime_ms_delta(ktime_get(), start) >= STALL_MS)
		return STALLED;
	return state;
}

bool braid_hw_failed(struct braid_hw *hw)
{
	return read_state(hw) == BRAID_STATE_FAILED;
}

bool braid_hw_reset(struct braid_hw *hw)
{
	u32 state;

	writel(BRAID_CONTROL_RESET, hw->regs + BRAID_REG_CONTROL);
	read_poll_timeout(read_state, state, state == BRAID_STATE_RESET || state >= STALLED,
			  RESET_POLL_US, RESET_TIMEOUT_US, false, hw);
	return state == BRAID_STATE_RESET || state == ABSENT;
}

int braid_hw_start(struct braid_hw *hw, dma_addr_t admin_area)
{
	pci_set_master(hw->pdev);
	writel(hw->features, hw->regs + BRAID_REG_FEATURES_ENABLED);
	writel(lower_32_bits(admin_area), hw->regs + BRAID_REG_ADMIN_LOW);
	writel(upper_32_bits(admin_area), hw->regs + BRAID_REG_ADMIN_HIGH);
	writel(BRAID_CONTROL_START, hw->regs + BRAID_REG_CONTROL);
	if (read_state(hw) != BRAID_STATE_RUNNING) {
		pci_err(hw->pdev,
			"the NIC does not start: it needs guest memory that is shared (memory-backend-memfd,share=on)\n");
		return -EIO;
	}
	return 0;
}

static int check_identity(struct braid_hw *hw)
{
	struct pci_dev *pdev = hw->pdev;
	u32 version = readl(hw->regs + BRAID_REG_VERSION);

	if (version == ABSENT) {
		pci_err(pdev, "the NIC does not answer: is braid-nic running?\n");
		return -EIO;
	}
	if (version != BRAID_DEVICE_VERSION) {
		pci_err(pdev,
			"the NIC has device version %u and this driver %u: use braid-nic and braid.ko from one release\n",
			version, BRAID_DEVICE_VERSION);
		return -EPROTO;
	}
	return 0;
}

static int negotiate_features(struct braid_hw *hw)
{
	u32 offered = readl(hw->regs + BRAID_REG_FEATURES_OFFERED);
	u32 required = readl(hw->regs + BRAID_REG_FEATURES_REQUIRED);

	hw->features = offered & BRAID_FEATURES_SUPPORTED;
	hw->features_required = required | BRAID_FEATURES_REQUIRED;
	if (!(hw->features_required & ~hw->features))
		return 0;
	pci_err(hw->pdev, "the required features %#x are missing: upgrade %s\n",
		hw->features_required & ~hw->features,
		required & ~hw->features ? "braid.ko" : "braid-nic");
	return -EOPNOTSUPP;
}

static bool has_bars(struct pci_dev *pdev)
{
	return pci_resource_len(pdev, BRAID_BAR_REGS) >= BRAID_REGS_SIZE &&
	       pci_resource_len(pdev, BRAID_BAR_DOORBELLS) >= BRAID_DOORBELL_PAGES * PAGE_SIZE;
}

int braid_hw_open(struct braid_hw *hw, struct pci_dev *pdev)
{
	int err;

	/* The PCI ID is from an experimental range, so an unrelated device may have it too. */
	if (!has_bars(pdev))
		return -ENODEV;
	err = dma_set_mask_and_coherent(&pdev->dev, DMA_BIT_MASK(64));
	if (err)
		return err;
	dma_set_max_seg_size(&pdev->dev, UINT_MAX);

	err = pci_enable_device_mem(pdev);
	if (err)
		return err;
	err = pci_request_mem_regions(pdev, KBUILD_MODNAME);
	if (err)
		goto disable;
	hw->pdev = pdev;
	hw->regs = pci_iomap(pdev, BRAID_BAR_REGS, BRAID_REGS_SIZE);
	if (!hw->regs) {
		err = -ENOMEM;
		goto release_regions;
	}
	err = check_identity(hw) ?: negotiate_features(hw);
	if (err)
		goto unmap;
	/* An earlier kernel or driver may have left the NIC running. */
	if (!braid_hw_reset(hw)) {
		pci_err(pdev, "the NIC does not reset: restart braid-nic\n");
		err = -ETIMEDOUT;
		goto unmap;
	}
	return 0;

unmap:
	pci_iounmap(pdev, hw->regs);
release_regions:
	pci_release_mem_regions(pdev);
disable:
	pci_disable_device(pdev);
	return err;
}

void braid_hw_close(struct braid_hw *hw)
{
	pci_iounmap(hw->pdev, hw->regs);
	pci_release_mem_regions(hw->pdev);
	pci_disable_device(hw->pdev);
}
