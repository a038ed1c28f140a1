/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The libfabric objects, and what their files share.
 *
 * One lock covers a domain and all that is opened on it. An object counts its
 * users, and refuses to close while it has any.
 */
#ifndef BRAID_FABRIC_OBJECTS_H
#define BRAID_FABRIC_OBJECTS_H

#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "lib/hash.h"
#include "provider/fabric/newer.h"
#include "provider/fabric/wait.h"
#include "provider/protocol/protocol.h"
#include "provider/warn.h"

#define BRAID_NAME "braid" /* of the provider, and of its one fabric */
#define BRAID_ERROR_TEXT 192
#define BRAID_MAX_AUTH_KEY 256

#define BRAID_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define BRAID_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | BRAID_COMPLETION_LEVELS)
#define BRAID_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

struct braid_fi_event;
struct settings;

extern struct fi_provider braid_provider;

struct braid_fi_fabric {
	struct fid_fabric fid;
	uint32_t users; /* atomic */
};

struct braid_fi_domain {
	struct fid_domain fid;
	struct braid_fi_fabric *fabric;
	struct msg_engine *engine;
	struct braid_device_info device;
	bool shared; /* by threads, so the lock is needed */
	bool inside, wanted; /* if it is not, these stand in for the lock: see pause.c */
	pthread_mutex_t lock;
	struct braid_fi_waits waits;
	uint32_t users;
	uint32_t timeout_ms;
	uint64_t job_key;
	struct hash_table dmabufs; /* regions, by descriptor */
	struct braid_host its_switch; /* port zero without FI_COLLECTIVE */
	bool has_hmem;
	bool counts_access; /* FI_RMA_EVENT */
	uint8_t wire_version; /* the NIC's, known once there has been an endpoint; else zero */
	struct list link; /* among the process's own */
	bool stats_due;
	bool locked_for_fork;
	pid_t opener;
};

struct braid_fi_av {
	struct fid_av fid;
	struct braid_fi_domain *domain;
	uint32_t users;
	struct braid_address *addresses; /* by fi_addr_t; an unused one has queue pair zero */
	uint32_t *buckets; /* by hash of an address, its fi_addr_t */
	uint32_t *chains; /* by fi_addr_t, the next in its bucket */
	size_t room; /* of all three */
	size_t first_unused; /* none before it is */
};

struct braid_fi_cq {
	struct fid_cq fid;
	struct braid_fi_domain *domain;
	uint32_t users;
	size_t entry_size;
	struct list completions;
	struct braid_fi_wait wait;
	bool has_threshold;
	uint64_t signals; /* atomic */
	uint64_t signals_heeded;
	char error_text[BRAID_ERROR_TEXT];
};

struct braid_fi_cntr {
	struct fid_cntr fid;
	struct braid_fi_domain *domain;
	uint32_t users;
	struct msg_counts counts;
	struct braid_fi_wait wait;
	uint64_t errors_known; /* to the caller */
	struct msg_counts tried; /* as at the last fi_trywait() */
};

/* What an endpoint can count. libfabric's flags for them are adjacent, from FI_READ. */
#define BRAID_COUNTED (FI_READ | FI_WRITE | FI_RECV | FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define BRAID_COUNTED_KINDS 6
static_assert(BRAID_COUNTED == FI_READ * ((1 << BRAID_COUNTED_KINDS) - 1), "adjacent");

/* An endpoint's sending or receiving half. */
struct braid_fi_side {
	struct braid_fi_cq *cq;
	uint64_t op_flags;
	bool selective;
};

struct braid_fi_ep {
	struct fid_ep fid;
	struct braid_fi_domain *domain;
	struct msg_endpoint *endpoint;
	struct braid_fi_av *av;
	struct braid_fi_groups *groups; /* only with FI_COLLECTIVE, like the next two */
	struct braid_fi_eq *eq;
	struct list in_eq;
	uint64_t job_key;
	struct braid_fi_side tx;
	struct braid_fi_side rx;
	struct msg_counts *counts[BRAID_COUNTED_KINDS]; /* each is part of a counter, or NULL */
	uint64_t caps;
	size_t options[BRAID_FI_OPTIONS]; /* atomic */
	bool enabled;
};

/*
 * Callers jump through libfabric's tables unchecked, so every slot needs a
 * function. One that takes no arguments and returns -FI_ENOSYS suits them all.
 */
ssize_t braid_fi_unsupported(void);
#define UNSUPPORTED ((void *)braid_fi_unsupported)
#define CLOSE_AND_CONTROL(closer, controller)                                          \
	{                                                                              \
		.size = sizeof(struct fi_ops), .close = (closer), .bind = UNSUPPORTED, \
		.control = (controller), .ops_open = UNSUPPORTED,                      \
	}
#define CLOSE_ONLY(closer) CLOSE_AND_CONTROL(closer, UNSUPPORTED)

extern struct fi_ops_msg braid_fi_msg_ops;
extern struct fi_ops_tagged braid_fi_tagged_ops;
extern struct fi_ops_rma braid_fi_rma_ops;
extern struct fi_ops_atomic braid_fi_atomic_ops;
extern struct fi_ops_collective braid_fi_collective_ops;
extern struct fi_ops_mr braid_fi_mr_ops;

int braid_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		     const struct fi_info *hints, struct fi_info **infos);
/* Whether every attribute that is set can be honoured. Logs the first that cannot. */
bool braid_fi_hints_fit(uint32_t version, const struct fi_info *hints, const struct fi_info *offer);
/* Returns 0 if fi_getinfo() could have given this info, for an object of that kind. */
int braid_fi_check_info(const struct fid_fabric *fabric, const struct fi_info *info,
			const char *kind);
/* Whether an info's domain name and source address, where it has them, are this NIC's. */
bool braid_fi_names_device(const struct fi_info *info, const struct braid_device_info *device);
/* The same, and whether the NIC can do what the info asks. */
bool braid_fi_device_fits(const struct fi_info *info, const struct settings *settings,
			  const struct braid_device_info *device);
struct fid_nic *braid_fi_nic_describe(const struct braid_device_info *device);

int braid_fi_domain_open(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened,
			 void *context);
/* Counts one more user of the domain. */
void braid_fi_domain_hold(struct braid_fi_domain *domain);
/* For an object that closes: -FI_EBUSY while it has users (which may be NULL), else lets go. */
int braid_fi_domain_release(struct braid_fi_domain *domain, const uint32_t *users);
/* Leaves job_key alone if there is no auth_key. */
int braid_fi_job_key(const uint8_t *auth_key, size_t size, uint64_t *job_key);

void braid_fi_stats_print(struct braid_fi_domain *domain);

int braid_fi_watch_forks(void);
void braid_fi_domain_enrol(struct braid_fi_domain *domain);
/* Both print the counters that are due: of one domain that closes, or of all that are left. */
void braid_fi_domain_withdraw(struct braid_fi_domain *domain);
void braid_fi_cleanup(void);
void braid_fi_eqs_before_fork(void);
void braid_fi_eqs_after_fork(bool in_child);

/* Reads without progress. The caller has the lock; sources may be NULL. */
ssize_t braid_fi_cq_take(struct braid_fi_cq *cq, void *entries, size_t count, fi_addr_t *sources);
ssize_t braid_fi_cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *threshold,
			  int timeout);
ssize_t braid_fi_cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			      const void *threshold, int timeout);
int braid_fi_cq_signal(struct fid_cq *fid);
int braid_fi_cq_control(struct fid *fid, int command, void *argument);
int braid_fi_cq_trywait(struct fid *fid);
int braid_fi_cntr_trywait(struct fid *fid);
int braid_fi_eq_trywait(struct fid *fid);

int braid_fi_eq_open(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **opened,
		     void *context);
int braid_fi_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **opened,
		     void *context);
int braid_fi_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **opened,
		     void *context);
int braid_fi_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		       void *context);
int braid_fi_query_atomic(struct fid_domain *fid, enum fi_datatype type, enum fi_op op,
			  struct fi_atomic_attr *attr, uint64_t flags);
int braid_fi_ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		     void *context);

int braid_fi_av_set_open(struct fid_av *fid, struct fi_av_set_attr *attr,
			 struct fid_av_set **opened, void *context);
int braid_fi_query_collective(struct fid_domain *fid, enum fi_collective_op kind,
			      struct fi_collective_attr *attr, uint64_t flags);
int braid_fi_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **mc,
		  void *context);
/* The caller has the lock, and frees them even if this fails. The others take NULL too. */
int braid_fi_groups_open(struct braid_fi_ep *ep, struct braid_error *error);
bool braid_fi_groups_joined(const struct braid_fi_groups *groups);
void braid_fi_groups_free(struct braid_fi_groups *groups);

/* Reading the queue then moves the endpoint's joins along. Neither may hold the domain's lock. */
int braid_fi_eq_attach(struct fid *fid, struct braid_fi_ep *ep);
void braid_fi_eq_detach(struct braid_fi_ep *ep);
/* Makes room for a join's event, which is then either forgone (if not NULL) or told. */
struct braid_fi_event *braid_fi_eq_expect(struct braid_fi_eq *eq);
void braid_fi_eq_forgo(struct braid_fi_eq *eq, struct braid_fi_event *event);
void braid_fi_eq_joined(struct braid_fi_eq *eq, struct braid_fi_event *event, struct fid *group,
			uint8_t cause, const struct braid_host *host);

int braid_fi_errno(uint8_t cause);
/* Copies text to a caller's buffer if there is one, as the strerror calls do. */
const char *braid_fi_give_text(const char *text, char *buffer, size_t size);
/* Gives an error entry its text, in the caller's buffer if it has one. */
void braid_fi_give_error_text(uint32_t version, const char *text, void **data, size_t *size);

void braid_fi_options_init(struct braid_fi_ep *ep);
int braid_fi_getopt(struct fid *fid, int level, int name, void *value, size_t *size);
int braid_fi_setopt(struct fid *fid, int level, int name, const void *value, size_t size);

/* An address's place in a struct braid_fi_av, or FI_ADDR_NOTAVAIL. */
fi_addr_t braid_fi_av_find(const void *directory, const struct braid_address *address);

/* The capabilities that some imply: naming no kind of operation, or no direction, means all. */
uint64_t braid_fi_implied_caps(uint64_t caps);

typedef int braid_fi_post(struct msg_endpoint *endpoint, const struct msg_request *request);

/* Posts a request of which some pieces may be in a dma-buf, as their descriptors tell. */
int braid_fi_post_translated(const struct braid_fi_ep *ep, struct msg_request request,
			     void **descriptors, braid_fi_post *post);

/* An endpoint's name is its address, with the protocol's version in the reserved byte. */
int braid_fi_give_name(const struct braid_address *address, void *name, size_t *size);

/* For a thread that is not the caller's: has the domain to itself, or returns why not. */
const char *braid_fi_pause(struct braid_fi_domain *domain);
void braid_fi_resume(struct braid_fi_domain *domain);
void braid_fi_give_way(struct braid_fi_domain *domain);

static inline void braid_fi_lock(struct braid_fi_domain *domain)
{
	if (!domain->shared)
		__atomic_store_n(&domain->inside, true, __ATOMIC_RELAXED);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (unlikely(__atomic_load_n(&domain->wanted, __ATOMIC_ACQUIRE)))
		braid_fi_give_way(domain);
	if (domain->shared)
		pthread_mutex_lock(&domain->lock);
}

static inline void braid_fi_unlock(struct braid_fi_domain *domain)
{
	if (unlikely(!list_empty(&domain->waits.asleep)))
		braid_fi_rouse(domain);
	if (domain->shared)
		pthread_mutex_unlock(&domain->lock);
	else
		__atomic_store_n(&domain->inside, false, __ATOMIC_RELEASE);
}

/* flags holds exactly one of BRAID_COUNTED. */
static inline struct msg_counts *braid_fi_counts(const struct braid_fi_ep *ep, uint64_t flags)
{
	return ep->counts[__builtin_ctzll((flags & BRAID_COUNTED) / FI_READ)];
}

/* NULL if there is no such entry. Valid while the lock is held. */
static inline const struct braid_address *braid_fi_av_address(const struct braid_fi_av *av,
							      fi_addr_t index)
{
	return index < av->room && av->addresses[index].qp ? &av->addresses[index] : NULL;
}

#endif
