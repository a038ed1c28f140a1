// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/libfabric/eq.h"

#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "util/system.h"
#include "libbraid/device/lock.h"

#define DEFAULT_SIZE 1024
#define MAX_EVENT_SIZE (4 * KIB)
/* While a join is under way, fi_eq_sread() polls the NIC at this interval. */
#define JOIN_POLL_INTERVAL MSEC

struct braid_fi_eq {
	struct fid_eq fid;
	struct braid_fi_fabric *fabric;
	struct list entry; /* in queues */
	struct list events;
	struct list endpoints; /* the bound endpoints that can join groups */
	uint32_t users; /* the endpoints that are bound to it */
	size_t joins; /* atomic; the joins that are under way */
	size_t free_slots; /* how many more events the application may write */
	char error_data[BRAID_MAX_CM_DATA];
	bool writable;
	enum fi_wait_obj wait_kind;
	int fd; /* an eventfd that is readable while there are events; -1 until one is needed */
};

/* One lock covers the events of all queues, since they are off the data path. */
static pthread_mutex_t events_lock = OWNED_LOCK;
/*
 * This covers every queue's list of endpoints. The lock order is endpoints_lock, then a domain's
 * lock, then events_lock.
 */
static pthread_mutex_t endpoints_lock = OWNED_LOCK;
static bool locked_for_fork;
static struct list queues = { &queues, &queues }; /* all open EQs, for fork_child() */

struct braid_fi_eq *braid_fi_eq_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_eq, fid.fid);
}

static void unlink_event(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	eventfd_t count;

	list_remove(&event->entry);
	eq->free_slots += event->app_written;
	if (list_empty(&eq->events))
		eventfd_read(eq->fd, &count);
}

static void remove_event(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	unlink_event(eq, event);
	free(event);
}

/* Returns the entry's size. Private data that does not fit is cut. */
static ssize_t copy_entry(const struct braid_fi_event *event, void *entry, size_t size)
{
	const struct fi_eq_cm_entry cm = { event->fid, event->info };

	if (event->app_written) {
		if (size < event->size)
			return -FI_ETOOSMALL;
		if (entry)
			memcpy(entry, event->bytes, event->size);
		return event->size;
	}
	if (event->type == FI_JOIN_COMPLETE) {
		/* Some applications pass no entry, because they want only the event's type. */
		if (entry && size < sizeof(struct fi_eq_entry))
			return -FI_ETOOSMALL;
		if (entry)
			memcpy(entry, &(struct fi_eq_entry){ event->fid, event->context, 0 },
			       sizeof(struct fi_eq_entry));
		return sizeof(struct fi_eq_entry);
	}
	if (!entry || size < sizeof(cm))
		return -FI_ETOOSMALL;
	size = min_u64(size - sizeof(cm), event->size);
	memcpy(mempcpy(entry, &cm, sizeof(cm)), event->bytes, size);
	return (ssize_t)(sizeof(cm) + size);
}

static ssize_t read_event(struct braid_fi_eq *eq, uint32_t *type, void *entry, size_t size,
			  bool peek)
{
	struct braid_fi_event *event = list_first(&eq->events, struct braid_fi_event, entry);
	ssize_t result;

	if (!event)
		return -FI_EAGAIN;
	result = event->err ? -FI_EAVAIL : copy_entry(event, entry, size);
	if (result < 0)
		return result;
	if (type)
		*type = event->type;
	if (!peek)
		remove_event(eq, event);
	return result;
}

static bool is_joining(const struct braid_fi_eq *eq)
{
	return __atomic_load_n(&eq->joins, __ATOMIC_RELAXED);
}

static void progress_joins(struct braid_fi_eq *eq)
{
	pthread_mutex_lock(&endpoints_lock);
	list_for_each(struct braid_fi_ep, ep, &eq->endpoints, eq_entry) {
		braid_fi_worker_lock(ep->worker);
		msg_worker_poll_cq(ep->worker->base.worker);
		braid_fi_worker_unlock(ep->worker);
	}
	pthread_mutex_unlock(&endpoints_lock);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *entry, size_t size, uint64_t flags)
{
	ssize_t result;

	if (flags & ~FI_PEEK)
		return -FI_EBADFLAGS;
	if (is_joining(braid_fi_eq_of(&fid->fid)))
		progress_joins(braid_fi_eq_of(&fid->fid));
	pthread_mutex_lock(&events_lock);
	result = read_event(braid_fi_eq_of(&fid->fid), type, entry, size, flags & FI_PEEK);
	pthread_mutex_unlock(&events_lock);
	return result;
}

/* The caller holds events_lock. */
static int open_descriptor(struct braid_fi_eq *eq)
{
	if (eq->fd < 0)
		eq->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return eq->fd < 0 ? -errno : 0;
}

static uint64_t next_poll_time(const struct braid_fi_eq *eq)
{
	if (is_joining(eq))
		return braid_now() + JOIN_POLL_INTERVAL;
	/* Another thread may yet start a join on a bound endpoint, without waking this one. */
	return list_empty(&eq->endpoints) ? NEVER : braid_now() + SEC;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *entry, size_t size, int timeout,
			uint64_t flags)
{
	struct braid_fi_eq *eq = braid_fi_eq_of(&fid->fid);
	struct pollfd readable = { .events = POLLIN };
	uint64_t deadline = braid_fi_deadline(timeout);
	int err;

	/* Another thread may bind an endpoint while this one sleeps. */
	pthread_mutex_lock(&events_lock);
	err = open_descriptor(eq);
	readable.fd = eq->fd;
	pthread_mutex_unlock(&events_lock);
	if (err)
		return err;
	for (;;) {
		ssize_t result = eq_read(fid, type, entry, size, flags);
		uint64_t until = min_u64(deadline, next_poll_time(eq));
		int ready;

		if (result != -FI_EAGAIN)
			return result;
		ready = braid_poll_until(&readable, 1, until);
		/* As fi_eq(3) specifies, a signal also ends the wait. */
		if (ready < 0 || (!ready && until == deadline))
			return result;
	}
}

static void fill_err_entry(struct braid_fi_eq *eq, const struct braid_fi_event *event,
			   struct fi_eq_err_entry *entry)
{
	uint32_t version = eq->fabric->fid.api_version;
	char host[BRAID_PEER_TEXT];

	entry->fid = event->fid;
	entry->context = event->context;
	entry->data = 0;
	entry->err = event->err;
	entry->prov_errno = event->status;
	if (!event->status) {
		memcpy(eq->error_data, event->bytes, event->size);
		braid_fi_give_error_data(version, eq->error_data, event->size, &entry->err_data,
					 &entry->err_data_size);
		return;
	}
	snprintf(eq->error_data, BRAID_ERROR_TEXT, "%s %s: %s",
		 event->type == FI_JOIN_COMPLETE ? "joining a group with" : "connecting with",
		 braid_format_peer(&event->host, NULL, host), msg_status_text(event->status));
	braid_warn("%s", eq->error_data);
	braid_fi_give_error_text(version, eq->error_data, &entry->err_data, &entry->err_data_size);
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct braid_fi_eq *eq = braid_fi_eq_of(&fid->fid);
	struct braid_fi_event *event;
	bool failed;

	pthread_mutex_lock(&events_lock);
	event = list_first(&eq->events, struct braid_fi_event, entry);
	failed = event && event->err && entry;
	if (failed)
		fill_err_entry(eq, event, entry);
	if (failed && !(flags & FI_PEEK))
		remove_event(eq, event);
	pthread_mutex_unlock(&events_lock);
	return failed ? (ssize_t)sizeof(*entry) : -FI_EAGAIN;
}

struct braid_fi_event *braid_fi_eq_start_join(struct braid_fi_eq *eq)
{
	struct braid_fi_event *event = malloc(sizeof(*event));

	if (event)
		__atomic_fetch_add(&eq->joins, 1, __ATOMIC_RELAXED);
	return event;
}

void braid_fi_eq_cancel_join(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	if (event)
		__atomic_fetch_sub(&eq->joins, 1, __ATOMIC_RELAXED);
	free(event);
}

void braid_fi_eq_post(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	event->context = event->fid->context;
	pthread_mutex_lock(&events_lock);
	list_append(&eq->events, &event->entry);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&events_lock);
}

void braid_fi_eq_complete_join(struct braid_fi_eq *eq, struct braid_fi_event *event,
			       struct fid *group, enum msg_status status,
			       const struct braid_sockaddr *host)
{
	*event = (struct braid_fi_event){
		.type = FI_JOIN_COMPLETE,
		.fid = group,
		.err = status ? braid_fi_errno(status) : 0,
		.status = status,
		.host = *host,
	};
	braid_fi_eq_post(eq, event);
	__atomic_fetch_sub(&eq->joins, 1, __ATOMIC_RELAXED);
}

int braid_fi_eq_bind(struct braid_fi_eq *eq, struct braid_fi_eq **bound)
{
	int err;

	pthread_mutex_lock(&events_lock);
	err = *bound ? -FI_EINVAL : open_descriptor(eq);
	if (!err) {
		eq->users++;
		*bound = eq;
	}
	pthread_mutex_unlock(&events_lock);
	return err;
}

void braid_fi_eq_release(struct braid_fi_eq *eq, const struct fid *object)
{
	struct list dropped = { &dropped, &dropped };

	if (!eq)
		return;
	pthread_mutex_lock(&events_lock);
	list_for_each(struct braid_fi_event, event, &eq->events, entry) {
		if (event->fid == object) {
			unlink_event(eq, event);
			list_append(&dropped, &event->entry);
		}
	}
	eq->users--;
	pthread_mutex_unlock(&events_lock);
	/* Closing a connection request rejects it, which takes a worker's lock. */
	list_for_each(struct braid_fi_event, event, &dropped, entry) {
		if (event->info)
			fi_close(event->info->handle);
		fi_freeinfo(event->info);
		free(event);
	}
}

void braid_fi_eq_add_joiner(struct braid_fi_ep *ep)
{
	pthread_mutex_lock(&endpoints_lock);
	list_append(&ep->eq->endpoints, &ep->eq_entry);
	pthread_mutex_unlock(&endpoints_lock);
}

void braid_fi_eq_remove_joiner(struct braid_fi_ep *ep)
{
	pthread_mutex_lock(&endpoints_lock);
	list_remove(&ep->eq_entry);
	pthread_mutex_unlock(&endpoints_lock);
}

static bool add_written_event(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	bool fits;

	pthread_mutex_lock(&events_lock);
	fits = eq->free_slots;
	if (fits) {
		eq->free_slots--;
		list_append(&eq->events, &event->entry);
		eventfd_write(eq->fd, 1);
	}
	pthread_mutex_unlock(&events_lock);
	return fits;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *entry, size_t size,
			uint64_t flags)
{
	struct braid_fi_eq *eq = braid_fi_eq_of(&fid->fid);
	struct braid_fi_event *event;

	if (!eq->writable)
		return -FI_EOPNOTSUPP;
	if (flags)
		return -FI_EBADFLAGS;
	if (size > MAX_EVENT_SIZE || (size && !entry))
		return entry ? -FI_EMSGSIZE : -FI_EINVAL;
	event = malloc(sizeof(*event) + size);
	if (!event)
		return -FI_ENOMEM;
	*event = (struct braid_fi_event){ .type = type, .size = size, .app_written = true };
	if (size)
		memcpy(event->bytes, entry, size);
	if (add_written_event(eq, event))
		return (ssize_t)size;
	free(event);
	return -FI_EAGAIN;
}

static const char *eq_strerror(struct fid_eq *fid, int status, const void *err_data, char *buffer,
			       size_t size)
{
	/* The only error without a status is a rejection, whose err_data is the peer's. */
	if (!status && err_data)
		return braid_fi_give_text("the peer rejected the connection", buffer, size);
	return braid_fi_give_text(err_data ?: msg_status_text(status), buffer, size);
}

int braid_fi_eq_trywait(struct fid *fid)
{
	struct braid_fi_eq *eq = braid_fi_eq_of(fid);
	bool empty;

	if (eq->wait_kind != FI_WAIT_FD)
		return -FI_EINVAL;
	pthread_mutex_lock(&events_lock);
	empty = list_empty(&eq->events);
	pthread_mutex_unlock(&events_lock);
	/* A join progresses only while the EQ is read, so the caller must not block during one. */
	return empty && !is_joining(eq) ? 0 : -FI_EAGAIN;
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	return braid_fi_wait_query(braid_fi_eq_of(fid)->wait_kind, braid_fi_eq_of(fid)->fd, command,
				   argument);
}

static int eq_close(struct fid *fid)
{
	struct braid_fi_eq *eq = braid_fi_eq_of(fid);

	if (eq->users)
		return REFUSE(-FI_EBUSY, "the event queue is still bound to an endpoint");
	pthread_mutex_lock(&events_lock);
	list_remove(&eq->entry);
	close_fd(&eq->fd);
	pthread_mutex_unlock(&events_lock);
	list_for_each(struct braid_fi_event, event, &eq->events, entry)
		free(event);
	__atomic_fetch_sub(&eq->fabric->users, 1, __ATOMIC_RELEASE);
	free(eq);
	return 0;
}

static void fork_prepare(void)
{
	locked_for_fork = lock_unless_stuck(&events_lock, FORK_LOCK_TIMEOUT_SECONDS);
}

static void fork_parent(void)
{
	if (locked_for_fork)
		pthread_mutex_unlock(&events_lock);
}

static void fork_child(void)
{
	events_lock = (pthread_mutex_t)OWNED_LOCK;
	endpoints_lock = (pthread_mutex_t)OWNED_LOCK;
	list_for_each(struct braid_fi_eq, eq, &queues, entry)
		close_fd(&eq->fd);
}

int braid_fi_eq_init(void)
{
	return -pthread_atfork(fork_prepare, fork_parent, fork_child);
}

static struct fi_ops eq_fid_ops = CLOSE_AND_CONTROL(eq_close, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

static int register_queue(struct braid_fi_eq *eq)
{
	int err = 0;

	pthread_mutex_lock(&events_lock);
	if (eq->writable || eq->wait_kind == FI_WAIT_FD)
		err = open_descriptor(eq);
	if (!err)
		list_append(&queues, &eq->entry);
	pthread_mutex_unlock(&events_lock);
	return err;
}

int braid_fi_eq_open(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **opened,
		     void *context)
{
	struct braid_fi_eq *eq;
	int err;

	if (!attr)
		return -FI_EINVAL;
	if (attr->flags & ~(FI_AFFINITY | FI_WRITE))
		return REFUSE_FLAGS(attr->flags);
	if (!braid_fi_wait_supported(attr->wait_obj))
		return -FI_ENOSYS;
	eq = malloc(sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	*eq = (struct braid_fi_eq){
		.fid = { .fid = { FI_CLASS_EQ, context, &eq_fid_ops }, .ops = &eq_ops },
		.fabric = container_of(fid, struct braid_fi_fabric, fid),
		.free_slots = attr->size ?: DEFAULT_SIZE,
		.writable = attr->flags & FI_WRITE,
		.wait_kind = attr->wait_obj,
		.fd = -1,
	};
	list_init(&eq->events);
	list_init(&eq->endpoints);
	err = register_queue(eq);
	if (err) {
		free(eq);
		return err;
	}
	__atomic_fetch_add(&eq->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &eq->fid;
	return 0;
}
