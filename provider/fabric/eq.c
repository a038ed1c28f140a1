// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Event queues. They hold the ends of joins, and what callers write. */
#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "lib/system.h"
#include "provider/device/lock.h"
#include "provider/fabric/objects.h"

#define DEFAULT_SIZE 1024
#define MAX_EVENT (4 * KIB)
/* How often a reader that waits looks at the NIC, while a join is under way. */
#define JOIN_POLL MSEC

struct braid_fi_event {
	struct list link;
	uint32_t type;
	uint32_t size;
	bool written; /* by a caller, and so counted against the room */
	uint8_t cause; /* of a join's failure */
	struct braid_host host;
	char bytes[];
};

struct braid_fi_eq {
	struct fid_eq fid;
	struct braid_fi_fabric *fabric;
	struct list link;
	struct list events;
	struct list endpoints; /* that may join groups */
	size_t joins; /* under way; atomic */
	size_t room; /* for more events */
	char error_text[BRAID_ERROR_TEXT];
	bool writable;
	enum fi_wait_obj wait_kind;
	int fd; /* readable while there are events; -1 while there can be none, and nobody polls it */
};

/* One for all queues, which are off the data path. */
static pthread_mutex_t lock = OWNED_LOCK;
/* Covers every queue's endpoints. It is taken before a domain's lock, and the one above after. */
static pthread_mutex_t endpoints_lock = OWNED_LOCK;
static bool locked_for_fork;
static struct list queues = { &queues, &queues };

static struct braid_fi_eq *eq_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_eq, fid.fid);
}

static void drop(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	eventfd_t count;

	list_remove(&event->link);
	eq->room += event->written;
	free(event);
	if (list_empty(&eq->events))
		eventfd_read(eq->fd, &count);
}

static ssize_t take(struct braid_fi_eq *eq, uint32_t *type, void *entry, size_t size, bool peek)
{
	struct braid_fi_event *event = list_first(&eq->events, struct braid_fi_event, link);

	if (!event)
		return -FI_EAGAIN;
	if (event->cause)
		return -FI_EAVAIL;
	/* Callers pass no entry if the kind of event is all that they want. */
	if (size < event->size && (entry || event->written))
		return -FI_ETOOSMALL;
	size = event->size;
	if (type)
		*type = event->type;
	if (entry)
		memcpy(entry, event->bytes, size);
	if (!peek)
		drop(eq, event);
	return (ssize_t)size;
}

static bool is_joining(const struct braid_fi_eq *eq)
{
	return __atomic_load_n(&eq->joins, __ATOMIC_RELAXED);
}

static void move_joins_along(struct braid_fi_eq *eq)
{
	pthread_mutex_lock(&endpoints_lock);
	list_for_each(struct braid_fi_ep, ep, &eq->endpoints, in_eq) {
		braid_fi_lock(ep->domain);
		msg_engine_collect(ep->domain->engine);
		braid_fi_unlock(ep->domain);
	}
	pthread_mutex_unlock(&endpoints_lock);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *entry, size_t size, uint64_t flags)
{
	ssize_t result;

	if (flags & ~FI_PEEK)
		return -FI_EBADFLAGS;
	if (is_joining(eq_of(&fid->fid)))
		move_joins_along(eq_of(&fid->fid));
	pthread_mutex_lock(&lock);
	result = take(eq_of(&fid->fid), type, entry, size, flags & FI_PEEK);
	pthread_mutex_unlock(&lock);
	return result;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *entry, size_t size, int timeout,
			uint64_t flags)
{
	struct braid_fi_eq *eq = eq_of(&fid->fid);
	struct pollfd readable = { .fd = eq->fd, .events = POLLIN };
	uint64_t deadline = braid_fi_deadline(timeout);

	for (;;) {
		ssize_t result = eq_read(fid, type, entry, size, flags);
		/* Another thread may yet start a join. */
		uint64_t pause = is_joining(eq) ? JOIN_POLL : list_empty(&eq->endpoints) ? 0 : SEC;
		uint64_t until = pause ? min_u64(deadline, braid_now() + pause) : deadline;
		int ready;

		if (result != -FI_EAGAIN)
			return result;
		ready = braid_poll_until(&readable, 1, until);
		/* As fi_eq(3) has it, a signal ends the wait too. */
		if (ready < 0 || (!ready && until == deadline))
			return result;
	}
}

static void report_failure(struct braid_fi_eq *eq, const struct braid_fi_event *event,
			   struct fi_eq_err_entry *entry)
{
	char host[BRAID_HOST_TEXT];
	struct fi_eq_entry join;

	memcpy(&join, event->bytes, sizeof(join));
	snprintf(eq->error_text, sizeof(eq->error_text), "joining a group with %s: %s",
		 braid_format_host(&event->host, host), msg_cause_text(event->cause));
	braid_warn("%s", eq->error_text);
	entry->fid = join.fid;
	entry->context = join.context;
	entry->data = 0;
	entry->err = braid_fi_errno(event->cause);
	entry->prov_errno = event->cause;
	braid_fi_give_error_text(eq->fabric->fid.api_version, eq->error_text, &entry->err_data,
				 &entry->err_data_size);
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct braid_fi_eq *eq = eq_of(&fid->fid);
	struct braid_fi_event *event;
	bool failed;

	pthread_mutex_lock(&lock);
	event = list_first(&eq->events, struct braid_fi_event, link);
	failed = event && event->cause && entry;
	if (failed)
		report_failure(eq, event, entry);
	if (failed && !(flags & FI_PEEK))
		drop(eq, event);
	pthread_mutex_unlock(&lock);
	return failed ? (ssize_t)sizeof(*entry) : -FI_EAGAIN;
}

struct braid_fi_event *braid_fi_eq_expect(struct braid_fi_eq *eq)
{
	struct braid_fi_event *event = malloc(sizeof(*event) + sizeof(struct fi_eq_entry));

	if (event)
		__atomic_fetch_add(&eq->joins, 1, __ATOMIC_RELAXED);
	return event;
}

void braid_fi_eq_forgo(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	if (event)
		__atomic_fetch_sub(&eq->joins, 1, __ATOMIC_RELAXED);
	free(event);
}

void braid_fi_eq_joined(struct braid_fi_eq *eq, struct braid_fi_event *event, struct fid *group,
			uint8_t cause, const struct braid_host *host)
{
	const struct fi_eq_entry entry = { .fid = group, .context = group->context };

	*event = (struct braid_fi_event){
		.type = FI_JOIN_COMPLETE, .size = sizeof(entry), .cause = cause, .host = *host
	};
	memcpy(event->bytes, &entry, sizeof(entry));
	pthread_mutex_lock(&lock);
	list_append(&eq->events, &event->link);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&lock);
	__atomic_fetch_sub(&eq->joins, 1, __ATOMIC_RELAXED);
}

/* The caller has the lock. */
static int open_descriptor(struct braid_fi_eq *eq)
{
	if (eq->fd < 0)
		eq->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return eq->fd < 0 ? -errno : 0;
}

int braid_fi_eq_attach(struct fid *fid, struct braid_fi_ep *ep)
{
	struct braid_fi_eq *eq = eq_of(fid);
	int err;

	pthread_mutex_lock(&endpoints_lock);
	pthread_mutex_lock(&lock);
	err = ep->eq ? -FI_EINVAL : open_descriptor(eq);
	pthread_mutex_unlock(&lock);
	if (!err) {
		ep->eq = eq;
		list_append(&eq->endpoints, &ep->in_eq);
	}
	pthread_mutex_unlock(&endpoints_lock);
	return err;
}

void braid_fi_eq_detach(struct braid_fi_ep *ep)
{
	if (!ep->eq)
		return;
	pthread_mutex_lock(&endpoints_lock);
	list_remove(&ep->in_eq);
	pthread_mutex_unlock(&endpoints_lock);
}

static bool add(struct braid_fi_eq *eq, struct braid_fi_event *event)
{
	bool fits;

	pthread_mutex_lock(&lock);
	fits = eq->room;
	if (fits) {
		eq->room--;
		list_append(&eq->events, &event->link);
		eventfd_write(eq->fd, 1);
	}
	pthread_mutex_unlock(&lock);
	return fits;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *entry, size_t size,
			uint64_t flags)
{
	struct braid_fi_eq *eq = eq_of(&fid->fid);
	struct braid_fi_event *event;

	if (!eq->writable)
		return -FI_EOPNOTSUPP;
	if (flags)
		return -FI_EBADFLAGS;
	if (size > MAX_EVENT || (size && !entry))
		return entry ? -FI_EMSGSIZE : -FI_EINVAL;
	event = malloc(sizeof(*event) + size);
	if (!event)
		return -FI_ENOMEM;
	*event = (struct braid_fi_event){ .type = type, .size = size, .written = true };
	if (size)
		memcpy(event->bytes, entry, size);
	if (add(eq, event))
		return (ssize_t)size;
	free(event);
	return -FI_EAGAIN;
}

static const char *eq_strerror(struct fid_eq *fid, int cause, const void *err_data, char *buffer,
			       size_t size)
{
	return braid_fi_give_text(err_data ?: msg_cause_text(cause), buffer, size);
}

int braid_fi_eq_trywait(struct fid *fid)
{
	struct braid_fi_eq *eq = eq_of(fid);
	bool empty;

	if (eq->wait_kind != FI_WAIT_FD)
		return -FI_EINVAL;
	pthread_mutex_lock(&lock);
	empty = list_empty(&eq->events);
	pthread_mutex_unlock(&lock);
	/* Its descriptor would not tell of a join's end, which only reading brings about. */
	return empty && !is_joining(eq) ? 0 : -FI_EAGAIN;
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	return braid_fi_wait_describe(eq_of(fid)->wait_kind, eq_of(fid)->fd, command, argument);
}

static int eq_close(struct fid *fid)
{
	struct braid_fi_eq *eq = eq_of(fid);

	if (!list_empty(&eq->endpoints))
		return -FI_EBUSY;
	pthread_mutex_lock(&lock);
	list_remove(&eq->link);
	descriptor_close(&eq->fd);
	pthread_mutex_unlock(&lock);
	list_for_each(struct braid_fi_event, event, &eq->events, link)
		free(event);
	__atomic_fetch_sub(&eq->fabric->users, 1, __ATOMIC_RELEASE);
	free(eq);
	return 0;
}

void braid_fi_eqs_before_fork(void)
{
	locked_for_fork = lock_unless_stuck(&lock, FORK_PATIENCE_SECONDS);
}

void braid_fi_eqs_after_fork(bool in_child)
{
	if (in_child) {
		lock = (pthread_mutex_t)OWNED_LOCK;
		endpoints_lock = (pthread_mutex_t)OWNED_LOCK;
		list_for_each(struct braid_fi_eq, eq, &queues, link)
			descriptor_close(&eq->fd);
	} else if (locked_for_fork) {
		pthread_mutex_unlock(&lock);
	}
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

static int enrol(struct braid_fi_eq *eq)
{
	int err = 0;

	pthread_mutex_lock(&lock);
	if (eq->writable || eq->wait_kind == FI_WAIT_FD)
		err = open_descriptor(eq);
	if (!err)
		list_append(&queues, &eq->link);
	pthread_mutex_unlock(&lock);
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
		return -FI_EBADFLAGS;
	if (!braid_fi_wait_offered(attr->wait_obj))
		return -FI_ENOSYS;
	eq = malloc(sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	*eq = (struct braid_fi_eq){
		.fid = { .fid = { FI_CLASS_EQ, context, &eq_fid_ops }, .ops = &eq_ops },
		.fabric = container_of(fid, struct braid_fi_fabric, fid),
		.room = attr->size ?: DEFAULT_SIZE,
		.writable = attr->flags & FI_WRITE,
		.wait_kind = attr->wait_obj,
		.fd = -1,
	};
	list_init(&eq->events);
	list_init(&eq->endpoints);
	err = enrol(eq);
	if (err) {
		free(eq);
		return err;
	}
	__atomic_fetch_add(&eq->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &eq->fid;
	return 0;
}
