// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Finds the PCI NICs in sysfs, or explains why they cannot be used. It opens no device. */
#include "libbraid/device/uverbs.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "uapi/braid_abi.h"
#include "uapi/braid_gid.h"
#include "uapi/braid_regs.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

/* Reads the first line of a file in the PCI function's sysfs directory. */
static bool read_line(const char *slot, const char *file, char *line, int size)
{
	char path[PATH_MAX];
	FILE *stream;
	bool got;

	snprintf(path, sizeof(path), PCI_DEVICES "/%s/%s", slot, file);
	stream = fopen(path, "re");
	if (!stream)
		return false;
	got = fgets(line, size, stream);
	fclose(stream);
	if (got)
		line[strcspn(line, "\n")] = '\0';
	return got;
}

/* Returns zero if the file cannot be read. */
static unsigned long read_number(const char *slot, const char *file)
{
	char line[32];

	return read_line(slot, file, line, sizeof(line)) ? strtoul(line, NULL, 0) : 0;
}

/* Finds the function's only device of a class. Its name is not fixed, since udev may rename it. */
static bool find_child(const char *slot, const char *class, char *name, size_t size)
{
	char path[PATH_MAX];
	struct dirent *entry;
	bool found = false;
	DIR *directory;

	snprintf(path, sizeof(path), PCI_DEVICES "/%s/%s", slot, class);
	directory = opendir(path);
	if (!directory)
		return false;
	while (!found && (entry = readdir(directory)))
		found = entry->d_name[0] != '.' &&
			(size_t)snprintf(name, size, "%s", entry->d_name) < size;
	closedir(directory);
	return found;
}

static int is_braid(const struct dirent *entry)
{
	return read_number(entry->d_name, "device") == BRAID_PCI_DEVICE &&
	       read_number(entry->d_name, "vendor") == BRAID_PCI_VENDOR;
}

static int check_driver(const char *slot, struct braid_error *error)
{
	char path[PATH_MAX], target[PATH_MAX] = "";

	snprintf(path, sizeof(path), PCI_DEVICES "/%s/driver", slot);
	if (readlink(path, target, sizeof(target) - 1) > 0) {
		if (!strcmp(basename(target), "braid"))
			return 0;
		return braid_fail(error, -ENODEV,
				  "the NIC at %s is held by the %s driver (unbind it, then run "
				  "modprobe braid)",
				  slot, basename(target));
	}
	if (access("/sys/bus/pci/drivers/braid", F_OK))
		return braid_fail(error, -ENODEV,
				  "the NIC at %s has no driver: the braid module is not loaded "
				  "(run modprobe braid)",
				  slot);
	return braid_fail(error, -ENODEV,
			  "the NIC at %s has no driver: braid.ko refused it or was unbound (see "
			  "dmesg, then write %s to /sys/bus/pci/drivers/braid/bind)",
			  slot, slot);
}

/* GID 0 holds the NIC's IP address. */
static bool read_ip(const char *slot, struct braid_ip *ip)
{
	char name[64], file[128], line[INET6_ADDRSTRLEN];
	uint8_t gid[16];

	if (!find_child(slot, "infiniband", name, sizeof(name)))
		return false;
	snprintf(file, sizeof(file), "infiniband/%s/ports/1/gids/0", name);
	if (!read_line(slot, file, line, sizeof(line)) || inet_pton(AF_INET6, line, gid) != 1)
		return false;
	braid_gid_to_ip(gid, ip->bytes);
	return true;
}

int braid_uverbs_node_error(const struct braid_device_info *info, int cause,
			    struct braid_error *error)
{
	const char *hint = "see dmesg";

	if (cause == EACCES || cause == EPERM)
		hint = "install rdma-core for its udev rules, or chmod a+rw it; in a container, "
		       "allow the device";
	else if (cause == ENOENT)
		hint = "mount devtmpfs on /dev; in a container, pass the device in";
	return braid_fail(error, -cause, "%s: cannot open " BRAID_UVERBS_NODES "/%s: %s (%s)",
			  info->name, info->node, strerror(cause), hint);
}

static int find_node(const char *slot, struct braid_device_info *info, struct braid_error *error)
{
	unsigned long version;
	char path[128];

	if (!find_child(slot, "infiniband_verbs", info->node, sizeof(info->node)))
		return braid_fail(error, -ENODEV,
				  "%s has no device node: the ib_uverbs module is not loaded (run "
				  "modprobe ib_uverbs)",
				  info->name);
	snprintf(path, sizeof(path), "infiniband_verbs/%s/abi_version", info->node);
	version = read_number(slot, path);
	if (version != BRAID_ABI_VERSION)
		return braid_fail(error, -EPROTO,
				  "%s: braid.ko has ABI version %lu and this provider %u (install "
				  "both from one release)",
				  info->name, version, BRAID_ABI_VERSION);
	snprintf(path, sizeof(path), BRAID_UVERBS_NODES "/%s", info->node);
	if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS))
		return braid_uverbs_node_error(info, errno, error);
	return 0;
}

/* sysfs names a function DOMAIN:BUS:DEVICE.FUNCTION. */
static void parse_slot(const char *slot, struct braid_device_info *info)
{
	char *end;

	snprintf(info->pci.slot, sizeof(info->pci.slot), "%.23s", slot);
	info->pci.domain = strtoul(slot, &end, 16);
	info->pci.bus = strtoul(end + 1, &end, 16);
	info->pci.device = strtoul(end + 1, &end, 16);
	info->pci.function = strtoul(end + 1, &end, 16);
}

static int describe(const char *slot, int position, struct braid_device_info *info,
		    struct braid_error *error)
{
	int err = check_driver(slot, error);

	if (err)
		return err;
	*info = (struct braid_device_info){ .backend = &braid_uverbs_backend };
	snprintf(info->name, sizeof(info->name), "braid%d", position);
	parse_slot(slot, info);
	if (!read_ip(slot, &info->ip))
		return braid_fail(
			error, -ENODEV,
			"the NIC at %s has no RDMA device: it is being reset, did not come "
			"back, or is in another network namespace (see dmesg)",
			slot);
	return find_node(slot, info, error);
}

int braid_uverbs_list(struct braid_device_info *infos, size_t max, struct braid_error *error)
{
	struct dirent **slots;
	int present = scandir(PCI_DEVICES, &slots, is_braid, alphasort);
	int usable = 0, err = 0;

	if (present < 0)
		return 0;
	for (int i = 0; i < present; i++) {
		if ((size_t)usable < max) {
			err = describe(slots[i]->d_name, i, &infos[usable], error);
			usable += !err;
		}
		free(slots[i]);
	}
	free(slots);
	return usable ? usable : err;
}
