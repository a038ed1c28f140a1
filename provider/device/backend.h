/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The control path to a NIC: what the uverbs and soft back ends each provide.
 * Functions return 0 or a negative errno. The caller serialises all calls on
 * one device, except that any thread may at any time read the counters, hold
 * the device, or destroy a region that has a fresh byte.
 */
#ifndef BRAID_DEVICE_BACKEND_H
#define BRAID_DEVICE_BACKEND_H

#include "lib/error.h"
#include "lib/inet.h"
#include "uapi/braid_admin.h"
#include "uapi/braid_queue.h"

/* A NIC that could be opened. */
struct braid_device_info {
	const struct braid_backend *backend;
	char name[64]; /* "braid0", "soft:lo" */
	struct braid_ip ip;
	struct braid_ports ports; /* soft: those that it may use */
	uint16_t port; /* soft: the one to listen on, or zero for any of those */
	uint64_t public_nonce; /* soft: as in struct braid_nic_config */
	const char *capture; /* soft: the pcap file, or NULL; needed only to open it */
	char node[32]; /* PCI: its name in /dev/infiniband */
	struct {
		char slot[24]; /* "0000:01:00.0" */
		uint16_t domain;
		uint8_t bus, device, function;
	} pci;
	bool is_spare; /* nobody has chosen it, and there is a better one */
};

/* An open NIC, with one protection domain. Each back end embeds it in its own. */
struct braid_device {
	const struct braid_backend *backend;
	/* Where a queue pair's number is stored to ring it, or NULL to call ring(). */
	volatile __le32 *doorbell;
	/* Becomes non-zero when the NIC is reset, unplugged or given up for dead. */
	const volatile __le32 *gone;
	/*
	 * Does not block, and has eight bytes to read when an armed completion queue has
	 * a new entry, or the NIC is gone. Once it has been removed, reading gives EIO.
	 */
	int interrupt_fd;
	/* Bytes that regions may pin in all, or UINT64_MAX. */
	uint64_t pin_limit;
};

/* Rings that a back end has allocated and given to the NIC, laid out as in braid_queue.h. */
struct braid_rings {
	void *memory;
	size_t size;
	uint32_t number; /* the NIC's name for the queue */
	uint32_t handle; /* the back end's */
};

struct braid_qp_params {
	const struct braid_rings *cq;
	uint32_t send_depth;
	uint32_t receive_depth;
	uint32_t timeout_ms;
	uint64_t job_key;
};

struct braid_region {
	uint64_t key;
	/*
	 * Non-zero while the region's addresses still map its pinned pages; once zero,
	 * it stays so. NULL for a dma-buf, and on a back end that pins nothing.
	 */
	const volatile __u8 *fresh;
	uint32_t handle; /* the back end's */
};

struct braid_backend {
	/* Only the soft NIC takes faults here; braid-nic has its own option. */
	int (*open)(const struct braid_device_info *info, const char *faults,
		    struct braid_device **device, struct braid_error *error);
	void (*close)(struct braid_device *device);
	/* Stills a NIC that runs in this process across a fork(), or lets it go on; else NULL. */
	void (*hold)(struct braid_device *device, bool held);
	/*
	 * For a forked child, and async-signal-safe: closes the inherited descriptors
	 * without affecting the parent, and points gone at a non-zero word. The rings
	 * and the regions' fresh bytes must not be touched afterwards.
	 */
	void (*forget)(struct braid_device *device);

	int (*create_cq)(struct braid_device *device, uint32_t depth, struct braid_rings *cq,
			 struct braid_error *error);
	void (*destroy_cq)(struct braid_device *device, struct braid_rings *cq);

	int (*create_qp)(struct braid_device *device, const struct braid_qp_params *params,
			 struct braid_rings *qp, struct braid_address *address,
			 struct braid_error *error);
	void (*destroy_qp)(struct braid_device *device, struct braid_rings *qp);

	/*
	 * Operations then name the bytes by their virtual addresses. access is
	 * BRAID_ACCESS_*. -ENOMEM: over pin_limit; -ENOSPC: the NIC's table is
	 * full; -EFAULT: these pages cannot be pinned so.
	 */
	int (*create_region)(struct braid_device *device, const void *start, size_t length,
			     uint32_t access, struct braid_region *region);
	/*
	 * The same for part of a dma-buf, whose first byte operations then name by
	 * address, which must lie as far into its page as offset does. The region
	 * outlives fd. NULL on a back end that pins nothing.
	 */
	int (*create_dmabuf_region)(struct braid_device *device, int fd, uint64_t offset,
				    size_t length, uint64_t address, uint32_t access,
				    struct braid_region *region);
	void (*destroy_region)(struct braid_device *device, struct braid_region *region);

	int (*read_counters)(struct braid_device *device, uint64_t counters[BRAID_COUNTER_COUNT]);
	/* As BRAID_ADMIN_READ_PEERS. NULL if the NIC is shared, since so are its peers. */
	int (*read_peers)(struct braid_device *device, uint32_t first,
			  struct braid_peer peers[BRAID_PEER_ROOM]);

	/*
	 * These lend the caller's thread to a NIC that has no processor of its own; else NULL.
	 * Ringing sends, though if more may follow it can wait briefly for that, or for a poll.
	 * Polling receives and runs timers too. If it returns true it has left the sending, so that
	 * replies can share packets with acknowledgements: ring then, if only with zero.
	 */
	void (*ring)(struct braid_device *device, uint32_t qp, bool more_may_follow);
	bool (*poll)(struct braid_device *device);
	/* Tells such a NIC that the caller is about to sleep, so it must run by itself from now. */
	void (*release)(struct braid_device *device);
};

/*
 * Fills in up to room usable PCI NICs, and returns how many, which is zero on a
 * machine that has none. If it has some and none is usable (no module, no
 * permission, another ABI version), fails and says why.
 */
int braid_uverbs_list(struct braid_device_info *infos, size_t room, struct braid_error *error);

#endif
