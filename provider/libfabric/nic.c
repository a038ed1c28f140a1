// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The fid_nic in an fi_info (fi_nic(3)), by which MPI and NCCL pick the nearest NIC. */
#include <stdio.h>

#include "util/inet.h"
#include "libbraid/device/select.h"
#include "provider/libfabric/objects.h"
#include "uapi/braid_regs.h"

/*
 * A nominal 10 Gb/s. Applications rank NICs by speed and some divide by it, so it cannot be zero.
 * The real speed depends on the host's network.
 */
#define NOMINAL_SPEED 10000000000ULL

/* A fid_nic and all that it points to. FI_DUP builds a new one from the device field. */
struct nic_description {
	struct fid_nic fid;
	struct fi_device_attr device_attr;
	struct fi_bus_attr bus_attr;
	struct fi_link_attr link_attr;
	struct braid_device_info device;
	char address[BRAID_SOCKADDR_TEXT];
	char vendor_id[8];
	char device_id[8];
	char device_version[8];
};

static int nic_close(struct fid *fid)
{
	free(container_of(fid, struct nic_description, fid.fid));
	return 0;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	const struct nic_description *nic = container_of(fid, struct nic_description, fid.fid);
	struct fid_nic **copy = argument;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	if (!copy)
		return -FI_EINVAL;
	*copy = braid_fi_nic_describe(&nic->device);
	return *copy ? 0 : -FI_ENOMEM;
}

static int nic_tostr(const struct fid *fid, char *text, size_t size)
{
	const struct nic_description *nic = container_of(fid, struct nic_description, fid.fid);
	size_t used = strnlen(text, size);
	char bus[32] = "none";

	if (nic->bus_attr.bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus), "PCI %s", nic->device.pci.slot);
	snprintf(text + used, size - used,
		 "    nic:\n        name: %s\n        device: %s:%s, version %s\n"
		 "        driver: %s\n        bus: %s\n        address: %s\n"
		 "        mtu: %zu\n        speed: %zu\n",
		 nic->device.name, nic->vendor_id, nic->device_id, nic->device_version,
		 nic->device_attr.driver, bus, nic->address, nic->link_attr.mtu,
		 nic->link_attr.speed);
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = UNSUPPORTED,
	.control = nic_control,
	.ops_open = UNSUPPORTED,
	.tostr = nic_tostr,
};

/* The soft NIC reports the same ids as the PCI device. Neither has firmware. */
static void describe_device(struct nic_description *nic)
{
	snprintf(nic->vendor_id, sizeof(nic->vendor_id), "0x%04x", BRAID_PCI_VENDOR);
	snprintf(nic->device_id, sizeof(nic->device_id), "0x%04x", BRAID_PCI_DEVICE);
	snprintf(nic->device_version, sizeof(nic->device_version), "%d", BRAID_DEVICE_VERSION);
	nic->device_attr = (struct fi_device_attr){
		.name = nic->device.name,
		.device_id = nic->device_id,
		.device_version = nic->device_version,
		.vendor_id = nic->vendor_id,
		.driver = device_is_pci(&nic->device) ? BRAID_NAME : "soft",
		.firmware = "none",
	};
}

static void describe_pci(struct nic_description *nic)
{
	nic->bus_attr.bus_type = FI_BUS_PCI;
	nic->bus_attr.attr.pci = (struct fi_pci_attr){
		.domain_id = nic->device.pci.domain,
		.bus_id = nic->device.pci.bus,
		.device_id = nic->device.pci.device,
		.function_id = nic->device.pci.function,
	};
}

static void describe_link(struct nic_description *nic)
{
	braid_format_sockaddr(&(struct braid_sockaddr){ .ip = nic->device.ip }, nic->address);
	nic->link_attr = (struct fi_link_attr){
		.address = nic->address,
		.mtu = MSG_MAX_PACKET,
		.speed = NOMINAL_SPEED,
		.state = FI_LINK_UP,
		.network_type = "Ethernet",
	};
}

struct fid_nic *braid_fi_nic_describe(const struct braid_device_info *device)
{
	struct nic_description *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->fid.fid = (struct fid){ FI_CLASS_NIC, NULL, &nic_ops };
	nic->fid.device_attr = &nic->device_attr;
	nic->fid.bus_attr = &nic->bus_attr;
	nic->fid.link_attr = &nic->link_attr;
	nic->device = *device;
	describe_device(nic);
	if (device_is_pci(device))
		describe_pci(nic);
	describe_link(nic);
	return &nic->fid;
}
