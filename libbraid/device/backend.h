/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The control path to a NIC. There are two back ends: uverbs drives the PCI device through
 * braid.ko, and soft runs the NIC inside this process. The data path is in ring.h.
 *
 * Functions return 0 or a negative errno. The caller serialises all calls on one device, with three
 * exceptions that any thread may make at any time: read_counters(), fork_lock(), and dereg_mr() of
 * an MR that has an mr_valid byte.
 */
#ifndef BRAID_LIBBRAID_DEVICE_BACKEND_H
#define BRAID_LIBBRAID_DEVICE_BACKEND_H

#include "nic/core/local_rma.h"
#include "util/error.h"
#include "util/inet.h"
#include "uapi/braid_admin.h"
#include "uapi/braid_queue.h"

/* Describes a NIC that can be opened. Some fields apply only to soft NICs, or only to PCI ones. */
struct braid_device_info {
	const struct braid_backend *backend;
	char name[64]; /* "braid0", "soft:lo" */
	struct braid_ip ip;
	struct braid_ports ports; /* soft: the UDP ports that the NIC may use */
	uint16_t port; /* soft: the port to listen on, or zero for any in that range */
	/* Soft: only a worker thread runs the NIC, which then costs its caller as little as PCI does. */
	bool has_worker;
	uint32_t send_threads; /* soft: max_awake for send_thread_init(), or zero for no thread */
	uint32_t mtu; /* soft: as in struct braid_udp_config */
	uint32_t paths; /* soft: as in struct braid_udp_config */
	const struct braid_subnets *allowed; /* soft: as in braid_udp_config; read by open() */
	const char *key_file; /* soft: as for keyring_get(); read by open() */
	const char *capture; /* soft: the pcap file, or NULL; read by open() */
	char node[32]; /* PCI: the device node's name in /dev/infiniband */
	struct {
		char slot[24]; /* "0000:01:00.0" */
		uint16_t domain;
		uint8_t bus, device, function;
	} pci;
	bool is_fallback; /* the user did not name this NIC, and a better one exists */
};

/* An open NIC, with a default protection domain. Each back end embeds this in its own structure. */
struct braid_device {
	const struct braid_backend *backend;
	/* The MMIO doorbell, which takes a QP number. If NULL, call backend->doorbell(). */
	volatile __le32 *doorbell;
	/* Becomes non-zero when the NIC is reset, removed or declared dead. */
	const volatile __le32 *gone;
	/*
	 * A non-blocking descriptor that has eight bytes to read when an armed CQ gets a new CQE,
	 * or when the NIC is gone. Reading fails with EIO once the device has been removed.
	 */
	int interrupt_fd;
	/* How many bytes all MRs together may pin, or UINT64_MAX. */
	uint64_t pin_limit;
};

struct braid_pd {
	uint32_t handle; /* private to the back end */
};

/*
 * Where a queue's events go. They have the formats of the kernel's uverbs: a CQ's are struct
 * ib_uverbs_comp_event_desc, and those of a QP or an SRQ are struct ib_uverbs_async_event_desc.
 */
struct braid_event_target {
	/*
	 * On a PCI NIC, a completion channel or an asynchronous event file of the same ucontext. On
	 * a soft NIC, the writer of an event_pipe. If it is negative, the events are dropped,
	 * though the kernel gives a QP's or an SRQ's to the asynchronous event file if one exists.
	 */
	int fd;
	uint64_t cookie; /* names the queue in its events; never zero */
};

/* The memory of a CQ, QP or SRQ, which the back end shares with the NIC. See braid_queue.h. */
struct braid_rings {
	void *memory;
	size_t size;
	uint32_t number; /* the NIC's number for the queue */
	uint32_t handle; /* private to the back end */
	/* Destroying the queue withdraws its unread events, and stores how many had been read. */
	uint32_t events_read;
};

struct braid_qp_params {
	const struct braid_rings *cq;
	uint32_t send_depth;
	uint32_t receive_depth;
	uint32_t timeout_ms;
	uint64_t job_key;
	const struct braid_rings *receive_cq; /* NULL if cq takes the receive CQEs too */
	uint32_t flags; /* BRAID_QP_* */
	uint64_t nonce; /* zero for a random one */
	const struct braid_pd *pd; /* NULL for the default */
	/* The remaining fields are for verbs QPs. */
	enum braid_qp_type type;
	const struct braid_rings *srq; /* or NULL */
	struct braid_event_target events;
};

struct braid_srq_params {
	const struct braid_pd *pd;
	uint32_t depth;
	struct braid_event_target events;
};

/* The choices that an MR may make besides its range and its access flags. */
struct braid_mr_options {
	const struct braid_pd *pd; /* NULL for the default */
	bool has_iova;
	/* Operations use this address for the first byte: zero, or one with its offset in a page. */
	uint64_t iova;
	bool has_chosen_key;
	uint64_t chosen_key; /* see struct braid_reg_mr */
	bool on_demand; /* see BRAID_MR_ON_DEMAND; a PCI NIC gives -EOPNOTSUPP */
};

struct braid_mr {
	uint64_t key;
	uint32_t verbs_key;
	/*
	 * Points to a byte that is non-zero while the MR's addresses still map the pages that were
	 * pinned. The driver's MMU notifier clears the byte, and it then stays zero. The pointer is
	 * NULL for a dma-buf, and on a back end that pins nothing.
	 */
	const volatile __u8 *mr_valid;
	uint32_t handle; /* private to the back end */
};

struct braid_backend {
	bool is_pci;
	/* Only the soft NIC accepts a fault specification here; braid-nic has its own option. */
	int (*open)(const struct braid_device_info *info, const char *faults,
		    struct braid_device **device, struct braid_error *error);
	void (*close)(struct braid_device *device);
	/* Lets peers get the NIC's last ACKs before the process exits. NULL for a PCI NIC. */
	void (*linger)(struct braid_device *device);
	/* Locks the NIC before fork(), and unlocks it afterwards. NULL for a PCI NIC. */
	void (*fork_lock)(struct braid_device *device, bool lock);
	/*
	 * Detaches a forked child from the device: closes the inherited descriptors without
	 * affecting the parent, and makes *gone non-zero. The child must not touch the rings or the
	 * mr_valid bytes afterwards. This is async-signal-safe.
	 */
	void (*fork_child)(struct braid_device *device);

	int (*alloc_pd)(struct braid_device *device, struct braid_pd *pd);
	/* The PD must have no QP, SRQ or MR left. */
	void (*dealloc_pd)(struct braid_device *device, struct braid_pd *pd);

	/* If events is NULL, the CQ's events go to interrupt_fd. */
	int (*create_cq)(struct braid_device *device, uint32_t depth,
			 const struct braid_event_target *events, struct braid_rings *cq,
			 struct braid_error *error);
	void (*destroy_cq)(struct braid_device *device, struct braid_rings *cq);

	int (*create_qp)(struct braid_device *device, const struct braid_qp_params *params,
			 struct braid_rings *qp, struct braid_address *address,
			 struct braid_error *error);
	void (*destroy_qp)(struct braid_device *device, struct braid_rings *qp);
	int (*modify_qp)(struct braid_device *device, struct braid_rings *qp,
			 const struct braid_qp_attr *attr);

	int (*create_srq)(struct braid_device *device, const struct braid_srq_params *params,
			  struct braid_rings *srq, struct braid_error *error);
	void (*destroy_srq)(struct braid_device *device, struct braid_rings *srq);

	/*
	 * Registers an MR, whose IOVA is by default its address. access is a mask of BRAID_ACCESS_*.
	 * options may be NULL. Fails with -ENOMEM beyond pin_limit, with -ENOSPC if the NIC's MR
	 * table is full, with -EFAULT if the pages cannot be pinned for that access, and with -EEXIST
	 * if the chosen key is in use.
	 */
	int (*reg_mr)(struct braid_device *device, const void *start, size_t length,
		      uint32_t access, const struct braid_mr_options *options, struct braid_mr *mr);
	/*
	 * Registers part of a dma-buf. address is the IOVA of the first byte, and must have the
	 * same offset within a page as offset has. The MR stays valid after fd is closed. NULL on a
	 * back end that pins nothing.
	 */
	int (*reg_dmabuf_mr)(struct braid_device *device, const struct braid_pd *pd, int fd,
			     uint64_t offset, size_t length, uint64_t address, uint32_t access,
			     struct braid_mr *mr);
	void (*dereg_mr)(struct braid_device *device, struct braid_mr *mr);

	int (*read_counters)(struct braid_device *device, uint64_t counters[BRAID_COUNTER_COUNT]);
	/* See BRAID_ADMIN_READ_PEERS. NULL for a shared NIC, whose peers include other users'. */
	int (*read_peers)(struct braid_device *device, uint32_t first,
			  struct braid_peer peers[BRAID_PEERS_PER_RESPONSE]);

	/*
	 * These two run the soft NIC on the caller's thread, and are NULL for a PCI NIC.
	 *
	 * doorbell() transmits. With more_may_follow, it may defer that briefly, until another
	 * doorbell or a poll, so that several WQEs share a packet.
	 *
	 * poll() receives, runs timers and transmits. If it returns true, it has received packets
	 * and has deferred transmission, and the caller must ring the doorbell, with a qp of zero
	 * if it has posted nothing. device_progress() follows this rule. A caller that can post its
	 * replies only later sets more_may_follow, so that they may carry the ACKs.
	 */
	void (*doorbell)(struct braid_device *device, uint32_t qp, bool more_may_follow);
	bool (*poll)(struct braid_device *device);
	/* Keeps the soft NIC from running, or lets it run again. NULL for a PCI NIC. */
	void (*pause)(struct braid_device *device, bool paused);
	/* Hands the soft NIC to its progress thread, because the caller is about to sleep. */
	void (*start_async_progress)(struct braid_device *device);

	/*
	 * See braid_nic_local_rma(). It is NULL for a PCI NIC. There a key dies with its mapping,
	 * which a copy by the CPU cannot honour, and the CPU's atomics are not the NIC's.
	 */
	enum braid_status (*local_rma)(struct braid_device *device, uint32_t qp,
				       const struct braid_local_rma *request, void *data,
				       uint32_t *mr_index);
};

/*
 * Runs a soft NIC on the caller's thread, and calls poll_cq() to consume completions on any NIC.
 * The soft NIC transmits only afterwards, so that its ACKs can be piggybacked on the replies that
 * poll_cq() posts. Returns true if packets arrived or poll_cq() returned true.
 */
static inline bool device_progress(struct braid_device *device, bool (*poll_cq)(void *context),
				   void *context)
{
	bool transmit_deferred = device->backend->poll && device->backend->poll(device);
	bool completed = poll_cq(context);

	if (transmit_deferred)
		device->backend->doorbell(device, 0, false);
	return completed || transmit_deferred;
}

/*
 * Lists up to max usable PCI NICs and returns their number, which is zero on a machine that has
 * none. If there are some but none is usable (no module, no permission, another ABI version), it
 * fails and says why.
 */
int braid_uverbs_list(struct braid_device_info *infos, size_t max, struct braid_error *error);

/*
 * Opens a PCI NIC for verbs, on a descriptor of its device node that stays the caller's. The device
 * has neither a default PD nor an interrupt_fd. The caller must close *async_fd, which is the
 * ucontext's asynchronous event file. name is for error messages.
 */
int braid_uverbs_attach(int fd, const char *name, struct braid_device **device, int *async_fd,
			struct braid_error *error);

#endif
