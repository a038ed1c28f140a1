// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Event queues. No control operation here is asynchronous, so they hold only what callers write. */
#include <errno.h>
#include <sys/eventfd.h>

#include "lib/system.h"
#include "provider/device/lock.h"
#include "provider/fabric/objects.h"

#define DEFAULT_SIZE 1024
#define MAX_EVENT (4 * KIB)

struct event {
	struct list link;
	uint32_t type;
	uint32_t size;
	char bytes[];
};

struct braid_fi_eq {
	struct fid_eq fid;
	struct braid_fi_fabric *fabric;
	struct list link;
	struct list events;
	size_t room; /* for more events */
	bool writable;
	enum fi_wait_obj wait_kind;
	int fd; /* readable while there are events; -1 if there can be none, and nobody polls it */
};

/* One for all queues, which are off the data path. */
static pthread_mutex_t lock = OWNED_LOCK;
static bool locked_for_fork;
static struct list queues = { &queues, &queues };

static struct braid_fi_eq *eq_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_eq, fid.fid);
}

static void drop(struct braid_fi_eq *eq, struct event *event)
{
	eventfd_t count;

	list_remove(&event->link);
	free(event);
	eq->room++;
	if (list_empty(&eq->events))
		eventfd_read(eq->fd, &count);
}

static ssize_t take(struct braid_fi_eq *eq, uint32_t *type, void *entry, size_t size, bool peek)
{
	struct event *event = list_first(&eq->events, struct event, link);

	if (!event)
		return -FI_EAGAIN;
	if (size < event->size)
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

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *entry, size_t size, uint64_t flags)
{
	ssize_t result;

	if (flags & ~FI_PEEK)
		return -FI_EBADFLAGS;
	pthread_mutex_lock(&lock);
	result = take(eq_of(&fid->fid), type, entry, size, flags & FI_PEEK);
	pthread_mutex_unlock(&lock);
	return result;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *entry, size_t size, int timeout,
			uint64_t flags)
{
	struct pollfd readable = { .fd = eq_of(&fid->fid)->fd, .events = POLLIN };
	uint64_t deadline = braid_fi_deadline(timeout);
	ssize_t result;

	/* As fi_eq(3) has it, a signal ends the wait too. */
	do
		result = eq_read(fid, type, entry, size, flags);
	while (result == -FI_EAGAIN && braid_poll_until(&readable, 1, deadline) > 0);
	return result;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return -FI_EAGAIN;
}

static bool add(struct braid_fi_eq *eq, struct event *event)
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
	struct event *event;

	if (!eq->writable)
		return -FI_EOPNOTSUPP;
	if (flags)
		return -FI_EBADFLAGS;
	if (size > MAX_EVENT || (size && !entry))
		return entry ? -FI_EMSGSIZE : -FI_EINVAL;
	event = malloc(sizeof(*event) + size);
	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	event->size = size;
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
	return braid_fi_give_text(msg_cause_text(cause), buffer, size);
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
	return empty ? 0 : -FI_EAGAIN;
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	return braid_fi_wait_describe(eq_of(fid)->wait_kind, eq_of(fid)->fd, command, argument);
}

static int eq_close(struct fid *fid)
{
	struct braid_fi_eq *eq = eq_of(fid);

	pthread_mutex_lock(&lock);
	list_remove(&eq->link);
	descriptor_close(&eq->fd);
	pthread_mutex_unlock(&lock);
	list_for_each(struct event, event, &eq->events, link)
		free(event);
	__atomic_fetch_sub(&eq->fabric->users, 1, __ATOMIC_RELEASE);
	free(eq);
	return 0;
}

void braid_fi_eqs_before_fork(void)
{
	locked_for_fork = lock_unless_stuck(&lock);
}

void braid_fi_eqs_after_fork(bool in_child)
{
	if (in_child) {
		lock = (pthread_mutex_t)OWNED_LOCK;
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
	if (eq->writable || eq->wait_kind == FI_WAIT_FD) {
		eq->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
		err = eq->fd < 0 ? -errno : 0;
	}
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
	err = enrol(eq);
	if (err) {
		free(eq);
		return err;
	}
	__atomic_fetch_add(&eq->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &eq->fid;
	return 0;
}
