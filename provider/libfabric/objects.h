/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The provider's libfabric objects, and the functions that its files share.
 *
 * A worker's lock covers its endpoints, and its part of each CQ and counter. The domain's lock, which
 * worker.h explains, covers the rest. Each object counts the objects that refer to it in users, and
 * fi_close() returns -FI_EBUSY until that count is zero.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_OBJECTS_H
#define BRAID_PROVIDER_LIBFABRIC_OBJECTS_H

#include <inttypes.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

#include "libbraid/runtime/domain.h"
#include "libbraid/runtime/job_key.h"
#include "provider/libfabric/compat.h"
#include "provider/libfabric/wait.h"
#include "provider/libfabric/worker.h"
#include "util/hash.h"
#include "util/log.h"

#define BRAID_NAME "braid" /* of the provider, and of its only fabric */
#define BRAID_ERROR_TEXT 320 /* the size of an error entry's err_data */

#define BRAID_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define BRAID_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | FI_TRIGGER | BRAID_COMPLETION_LEVELS)
#define BRAID_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)

/* The MR mode bits that the provider uses where they are allowed. FI_MR_BASIC is their old name. */
#define BRAID_BASIC_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

#define BRAID_ATOMIC_ORDERS \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define BRAID_RMA_ORDERS (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
#define BRAID_ONE_SIDED_ORDERS (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
#define BRAID_SEND_ORDERS (FI_ORDER_SAR | FI_ORDER_SAW)

#define BRAID_MAX_CONTEXTS 64 /* in each direction of a scalable endpoint */
#define BRAID_MAX_CM_DATA 256

struct braid_fi_connection;
struct braid_fi_eq;

extern struct fi_provider braid_provider;

struct braid_fi_fabric {
	struct fid_fabric fid;
	uint32_t users; /* atomic */
};

struct braid_fi_domain {
	struct fid_domain fid;
	struct braid_fi_fabric *fabric;
	struct braid_fi_workers workers;
	struct list mrs; /* those that peers may access */
	struct hash_table dmabufs; /* the dma-buf MRs, hashed by descriptor */
	struct braid_fi_eq *eq; /* for connections that have none of their own; or NULL */
	uint64_t job_key;
	struct braid_sockaddr switch_address; /* its port is zero without FI_COLLECTIVE */
	uint32_t addr_format;
	int mr_mode; /* a subset of BRAID_BASIC_MR_MODE */
	bool has_hmem;
	bool has_rma_event;
	bool has_trigger;
	bool has_connections;
};

/* An unused entry has a QP number of zero. */
struct braid_fi_av_entry {
	struct braid_address address;
	union {
		struct hash_node node; /* while the entry is in use */
		uint32_t children
			[2]; /* while it is free: its children in the heap of free entries */
	};
	struct braid_process process;
};

struct braid_fi_av {
	struct fid_av fid;
	struct braid_fi_domain *domain;
	uint32_t users;
	struct braid_fi_av_entry *entries; /* indexed by fi_addr_t */
	size_t end; /* the entries from here on have never been used */
	size_t capacity;
	uint32_t rx_ctx_bits;
	uint32_t free_root; /* the lowest free index below end */
	struct hash_table by_address;
	struct list sets; /* the open AV sets */
	uint64_t sets_opened; /* numbers the sets' collective addresses */
};

struct braid_fi_cq {
	struct fid_cq fid;
	struct braid_fi_domain *domain;
	uint32_t users;
	size_t entry_size;
	struct braid_fi_wait wait;
	uint32_t next_worker; /* atomic; where the next read begins, so that no worker starves */
	bool has_threshold; /* FI_CQ_COND_THRESHOLD */
	uint64_t signals; /* atomic; counts the calls of fi_cq_signal() */
	uint64_t signals_handled; /* atomic; the value of signals when a signal last ended a wait */
	struct list completions[BRAID_MAX_WORKERS]; /* unread struct msg_completion, oldest first */
	char error_data[BRAID_ERROR_TEXT];
};

/* A counter's two values are the sums of its parts. */
struct braid_fi_cntr {
	struct fid_cntr fid;
	struct braid_fi_domain *domain;
	uint32_t users;
	struct braid_fi_wait wait;
	uint64_t errors_reported; /* atomic; the last error count that the application saw or set */
	struct msg_counts at_trywait; /* atomic; the values at the last fi_trywait() */
	struct msg_counts adjustment; /* atomic; the part that the application has added or set */
	struct msg_counts parts[BRAID_MAX_WORKERS];

	/* The remaining fields belong to trigger.c. A counter that uses them has one worker. */
	struct list triggers; /* those that wait for this counter, by rising threshold */
	struct list worker_entry; /* while there are any */
	struct msg_counts work; /* the part that deferred work has added */
	uint64_t work_queued; /* how much deferred work has named this counter */
};

/*
 * The kinds of operation that a counter can be bound to. Their bits are adjacent, starting at
 * FI_READ, so a bit's position indexes braid_fi_ep.cntrs.
 */
#define BRAID_CNTR_FLAGS (FI_READ | FI_WRITE | FI_RECV | FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define BRAID_CNTR_KINDS 6
static_assert(BRAID_CNTR_FLAGS == FI_READ * ((1 << BRAID_CNTR_KINDS) - 1),
	      "the counter flags are adjacent");

/* The transmit or the receive side of an endpoint. */
struct braid_fi_direction {
	struct braid_fi_cq *cq;
	bool selective; /* FI_SELECTIVE_COMPLETION */
	bool is_shared; /* FI_SHARED_CONTEXT */
};

/* What an application holds of an endpoint. fi_ep_alias() makes more of them. */
struct braid_fi_handle {
	struct fid_ep fid;
	struct braid_fi_ep *ep;
	uint64_t tx_flags, rx_flags; /* op_flags */
};

/* A shared transmit context. The endpoints that are bound to it share a worker. */
struct braid_fi_stx {
	struct fid_stx fid;
	struct braid_fi_domain *domain;
	struct braid_fi_worker *worker; /* NULL until one of them is enabled */
	uint32_t users;
};

/* The contexts of a scalable endpoint in one direction. */
struct braid_fi_contexts {
	uint32_t count;
	uint64_t open; /* a bit for each */
};

/*
 * Whatever has a QP: an endpoint, a scalable endpoint, one of its contexts, or a shared receive
 * context. The fid's class tells which.
 */
struct braid_fi_ep {
	struct braid_fi_handle handle;
	struct braid_fi_domain *domain;
	struct braid_fi_worker *worker;
	struct msg_endpoint *endpoint;
	struct braid_fi_av *av;
	uint64_t caps;
	bool enabled;
	bool is_pinned; /* it must stay on its worker, because its address is known or was chosen */
	uint32_t users;
	struct braid_fi_direction tx;
	struct braid_fi_direction rx;
	struct msg_counts *counts[BRAID_CNTR_KINDS]; /* the worker's parts of cntrs, once enabled */
	struct braid_fi_cntr *cntrs[BRAID_CNTR_KINDS];
	struct msg_endpoint_config config;
	struct braid_fi_connection *connection; /* only for FI_EP_MSG */
	struct braid_fi_groups *groups; /* NULL without FI_COLLECTIVE */
	struct braid_fi_eq *eq; /* only with groups or a connection */
	struct list eq_entry;
	struct braid_fi_stx *stx;
	struct braid_fi_ep *srx;
	struct braid_fi_ep *sep; /* of which this is a context, or NULL */
	struct braid_fi_contexts contexts[2]; /* of a scalable endpoint: receive, then transmit */
	size_t options[BRAID_FI_OPTIONS]; /* atomic; indexed by FI_OPT_* */
};

/*
 * libfabric's inline functions call through the ops tables without checking for NULL, so every slot
 * needs a function. One that ignores its arguments and returns -FI_ENOSYS fits them all.
 */
ssize_t braid_fi_unsupported(void);
#define UNSUPPORTED ((void *)braid_fi_unsupported)
#define CLOSE_AND_CONTROL(closer, controller)                                          \
	{                                                                              \
		.size = sizeof(struct fi_ops), .close = (closer), .bind = UNSUPPORTED, \
		.control = (controller), .ops_open = UNSUPPORTED,                      \
	}
#define CLOSE_ONLY(closer) CLOSE_AND_CONTROL(closer, UNSUPPORTED)

/* Logs at FI_LOG_LEVEL=warn why a call is refused, and evaluates to err. */
#define REFUSE(err, ...) (braid_log(BRAID_LOG_WARN, __VA_ARGS__), (err))
#define REFUSE_FLAGS(flags) \
	REFUSE(-FI_EBADFLAGS, "unsupported flags in %#" PRIx64, (uint64_t)(flags))

void braid_fi_log_start(void);
void braid_fi_log_stop(void);

extern struct fi_ops_msg braid_fi_msg_ops;
extern struct fi_ops_tagged braid_fi_tagged_ops;
extern struct fi_ops_rma braid_fi_rma_ops;
extern struct fi_ops_atomic braid_fi_atomic_ops;
extern struct fi_ops_collective braid_fi_collective_ops;
extern struct fi_ops_mr braid_fi_mr_ops;

/* info.c, info_list.c, hints.c and nic.c */
int braid_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		     const struct fi_info *hints, struct fi_info **infos);
/* Sets the info's source and destination from the arguments of fi_getinfo(). */
int braid_fi_set_addresses(struct fi_info *info, const char *node, const char *service,
			   uint64_t flags, const struct fi_info *hints);
/* Makes a copy of prov for each NIC that suits it. */
int braid_fi_list_devices(uint32_t version, const struct fi_info *prov, const struct fi_info *hints,
			  struct fi_info **infos);
/* Adds the caps that fi_getinfo(3) implies when no kind of transfer, or no direction, is named. */
uint64_t braid_fi_implied_caps(uint64_t caps);
/* Returns 0 if fi_getinfo() could have returned this info. kind names the object in the warning. */
int braid_fi_check_info(const struct fid_fabric *fabric, const struct fi_info *info,
			const char *kind);
/* Returns whether FI_BRAID_SWITCH is set, which FI_COLLECTIVE needs, and warns if it is not. */
bool braid_fi_require_switch(const struct settings *settings);
/* Returns whether prov satisfies every hint that is set, and logs the first that it does not. */
bool braid_fi_hints_supported(uint32_t version, const struct fi_info *hints,
			      const struct fi_info *prov);
/* Returns the bits of BRAID_BASIC_MR_MODE that the info's mr_mode, which may be an old one, allows. */
int braid_fi_mr_mode(uint32_t version, const struct fi_info *info);
/* Returns whether the info's domain name and source address, where set, are this NIC's. */
bool braid_fi_names_device(const struct fi_info *info, const struct braid_device_info *device);
/* As braid_fi_names_device(), but the NIC must also support the info's caps and MR mode. */
bool braid_fi_device_matches(uint32_t version, const struct fi_info *info,
			     const struct settings *settings,
			     const struct braid_device_info *device);
struct fid_nic *braid_fi_nic_describe(const struct braid_device_info *device);

/* domain.c */
int braid_fi_domain_open(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened,
			 void *context);
/* Returns the first of the settings' NICs that matches the info, or NULL after a warning. */
const struct braid_device_info *braid_fi_choose_device(uint32_t version, const struct fi_info *info,
						       const struct settings *settings);
/* An object on the domain calls this when it opens. It takes the lock. */
void braid_fi_domain_get(struct braid_fi_domain *domain);
/* Undoes braid_fi_domain_get(), or returns -FI_EBUSY if the closing object still has users. */
int braid_fi_domain_put(struct braid_fi_domain *domain, const uint32_t *users);

/* av.c and av_set.c */
int braid_fi_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **opened,
		     void *context);
/* Returns the address's fi_addr_t in the struct braid_fi_av at table, or FI_ADDR_NOTAVAIL. */
fi_addr_t braid_fi_av_find(const void *table, const struct braid_address *address);
const struct braid_process *braid_fi_av_find_process(const void *table,
						     const struct braid_address *address);
/* Returns the address of the receive context that an fi_addr_t names, or NULL. */
const struct braid_address *braid_fi_av_context(const struct braid_fi_av *av, fi_addr_t index,
						struct braid_address *context);
int braid_fi_av_set_open(struct fid_av *fid, struct fi_av_set_attr *attr,
			 struct fid_av_set **opened, void *context);

/* cq.c, cq_wait.c and cntr.c */
int braid_fi_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **opened,
		     void *context);
/* As fi_cq_readfrom(), but makes progress only if asked to. sources may be NULL. */
ssize_t braid_fi_cq_take(struct braid_fi_cq *cq, void *entries, size_t count, fi_addr_t *sources,
			 bool progress);
ssize_t braid_fi_cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *threshold,
			  int timeout);
ssize_t braid_fi_cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			      const void *threshold, int timeout);
int braid_fi_cq_signal(struct fid_cq *fid);
int braid_fi_cq_control(struct fid *fid, int command, void *argument);
int braid_fi_cq_trywait(struct fid *fid);
int braid_fi_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		       void *context);
int braid_fi_cntr_trywait(struct fid *fid);
/* Notes that the worker counts in the counter from now on. The caller holds the domain's lock. */
int braid_fi_cntr_attach(struct braid_fi_cntr *cntr, struct braid_fi_worker *worker);
/* Returns the counter's present values. The caller need hold no lock. */
struct msg_counts braid_fi_cntr_value(const struct braid_fi_cntr *cntr);
/* Adds to the count of successes or errors, or sets it. The caller's next unlock wakes waiters. */
void braid_fi_cntr_change(struct braid_fi_cntr *cntr, bool errors, bool add, uint64_t value);

/* option.c */
void braid_fi_options_init(struct braid_fi_ep *ep);
int braid_fi_getopt(struct fid *fid, int level, int name, void *value, size_t *size);
int braid_fi_setopt(struct fid *fid, int level, int name, const void *value, size_t size);

/* group.c */
int braid_fi_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **mc,
		  void *context);
/* Sets ep->groups, which the caller must free even on failure. The caller holds the lock. */
int braid_fi_groups_open(struct braid_fi_ep *ep, struct braid_error *error);
/* The next three accept NULL. This one returns whether a group from fi_join() is still open. */
bool braid_fi_groups_joined(const struct braid_fi_groups *groups);
/* Leaves the implicit groups, which group.h describes. The caller holds the lock. */
void braid_fi_groups_leave_implicit(struct braid_fi_groups *groups);
void braid_fi_groups_free(struct braid_fi_groups *groups);

/* atomic.c and collective.c */
/* Where an atomic's operands are, and then any comparands. FI_ATOMIC_READ has neither. */
struct braid_fi_operands {
	struct msg_iov lists[2];
	size_t count;
};

void braid_fi_gather_operands(const struct braid_fi_operands *operands, size_t length,
			      uint8_t payload[2 * MSG_MAX_ATOMIC]);
int braid_fi_query_atomic(struct fid_domain *fid, enum fi_datatype type, enum fi_op op,
			  struct fi_atomic_attr *attr, uint64_t flags);
int braid_fi_query_collective(struct fid_domain *fid, enum fi_collective_op kind,
			      struct fi_collective_attr *attr, uint64_t flags);

/* errors.c */
/* Returns the positive FI_E* number for a completion's status. */
int braid_fi_errno(enum msg_status status);
/* As fi_cq_strerror(): copies text to the buffer if there is one, and returns where the text is. */
const char *braid_fi_give_text(const char *text, char *buffer, size_t size);
/* Whether an error entry's err_data is the application's buffer. */
bool braid_fi_has_error_buffer(uint32_t version, const void *data, size_t size);
/* These two set an error entry's err_data and its size, using the application's buffer if any. */
void braid_fi_give_error_data(uint32_t version, void *bytes, size_t length, void **data,
			      size_t *size);
void braid_fi_give_error_text(uint32_t version, const char *text, void **data, size_t *size);

/* translate.c */
typedef int braid_fi_post(struct msg_endpoint *endpoint, const struct msg_op_args *args);
/* Posts an operation whose iovecs may lie in a dma-buf, which only their descriptors reveal. */
int braid_fi_post_dmabuf(const struct braid_fi_ep *ep, struct msg_op_args args, void **descriptors,
			 braid_fi_post *post);

/* These take and release the domain's lock. */
static inline void braid_fi_lock(struct braid_fi_domain *domain)
{
	braid_fi_workers_lock(&domain->workers);
}

static inline void braid_fi_unlock(struct braid_fi_domain *domain)
{
	braid_fi_workers_unlock(&domain->workers);
}

static inline struct braid_fi_worker *braid_fi_first_worker(const struct braid_fi_domain *domain)
{
	return domain->workers.all[0];
}

#define braid_fi_assert_locked(domain) \
	braid_domain_assert_locked(&braid_fi_first_worker(domain)->base)

static inline struct braid_fi_handle *braid_fi_handle_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_handle, fid.fid);
}

static inline struct braid_fi_ep *braid_fi_ep_of(struct fid_ep *fid)
{
	return braid_fi_handle_of(&fid->fid)->ep;
}

/* Returns whether fi_cq_readerr() has to report the completion. */
static inline bool braid_fi_is_error(const struct msg_completion *completion)
{
	return completion->status || completion->source == MSG_UNKNOWN_SOURCE;
}

/* Returns the counts of the counter bound for the one BRAID_CNTR_FLAGS bit in flags, or NULL. */
static inline struct msg_counts *braid_fi_counts(const struct braid_fi_ep *ep, uint64_t flags)
{
	return ep->counts[__builtin_ctzll((flags & BRAID_CNTR_FLAGS) / FI_READ)];
}

/* Returns NULL if the index is not in use. The result is valid while a worker's lock is held. */
static inline const struct braid_address *braid_fi_av_address(const struct braid_fi_av *av,
							      fi_addr_t index)
{
	if (index >= av->end || !av->entries[index].address.qp)
		return NULL;
	return &av->entries[index].address;
}

#endif
