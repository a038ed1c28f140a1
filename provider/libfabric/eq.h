/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Event queues (fi_eq(3)). They hold the results of collective joins, the events of connections, and
 * what the application writes. An EQ belongs to the fabric, so no domain's lock covers it.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_EQ_H
#define BRAID_PROVIDER_LIBFABRIC_EQ_H

#include "provider/libfabric/objects.h"

struct braid_fi_event {
	struct list entry;
	uint32_t type;
	uint32_t size; /* of bytes */
	bool app_written; /* by fi_eq_write(); only such events count against the EQ's size */
	struct fid *fid; /* the object that it is about, unless the application wrote it */
	void *context; /* the object's */
	struct fi_info *info; /* of FI_CONNREQ; it is the event's until it has been read */
	int err; /* a positive FI_E* number, if this is an error */
	enum msg_status status; /* of an error; zero for a rejection, whose data is in bytes */
	struct braid_sockaddr host; /* the other end of an error */
	char bytes[]; /* all that the application wrote, or a connection's private data */
};

/* Installs the event queues' fork handlers. */
int braid_fi_eq_init(void);
int braid_fi_eq_open(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **opened,
		     void *context);
int braid_fi_eq_trywait(struct fid *fid);
struct braid_fi_eq *braid_fi_eq_of(struct fid *fid);

/* Stores the EQ in *bound, which must be NULL, and keeps it open until it is released. */
int braid_fi_eq_bind(struct braid_fi_eq *eq, struct braid_fi_eq **bound);
/* Also drops the unread events about the object. eq may be NULL. The caller holds no lock. */
void braid_fi_eq_release(struct braid_fi_eq *eq, const struct fid *object);
/* Queues an event that malloc() gave. The caller may hold a worker's lock. */
void braid_fi_eq_post(struct braid_fi_eq *eq, struct braid_fi_event *event);

/* Reading an EQ progresses the joins of these endpoints. The caller holds no lock. */
void braid_fi_eq_add_joiner(struct braid_fi_ep *ep);
void braid_fi_eq_remove_joiner(struct braid_fi_ep *ep);
/*
 * Allocates a join's event in advance, so that reporting the result cannot fail. The event must
 * then be passed to one of the two functions below. The first of them accepts a NULL event.
 */
struct braid_fi_event *braid_fi_eq_start_join(struct braid_fi_eq *eq);
void braid_fi_eq_cancel_join(struct braid_fi_eq *eq, struct braid_fi_event *event);
void braid_fi_eq_complete_join(struct braid_fi_eq *eq, struct braid_fi_event *event,
			       struct fid *group, enum msg_status status,
			       const struct braid_sockaddr *host);

#endif
