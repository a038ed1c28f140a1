/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Creates and destroys a CQ, QP, SRQ or MR in the NIC. The memory that such an object lets the NIC
 * access is freed only after the NIC has confirmed the object's destruction, or is quiesced. A
 * timeout alone frees nothing.
 */
#ifndef BRAID_OBJECT_H
#define BRAID_OBJECT_H

#include "admin.h"

struct braid_object {
	struct braid_admin *admin;
	/* Frees the object and its memory, once the NIC can no longer access it. May sleep. */
	void (*release)(struct braid_object *object);
	struct braid_uid_usage *usage; /* the quota that it is charged to */
	const struct mm_struct *owner; /* the creator's mm; compared, never dereferenced */
	u64 handle; /* a queue's number, or an MR's key */
	struct braid_admin_cmd destroy; /* preallocated, so that destroying cannot fail */
	bool was_busy; /* the NIC has refused the destroy command once */
};

/* What the NIC says of a new object besides its handle. Only the member for its kind is valid. */
struct braid_object_info {
	struct braid_address address; /* of a QP */
	u32 verbs_key; /* of an MR */
};

/*
 * Charges the caller's quota and executes a create command. The caller has set object->admin and
 * object->release. info may be NULL.
 *
 * On failure the caller no longer owns the object: release() is called as soon as that is safe.
 */
int braid_object_create(struct braid_object *object, const struct braid_command *command,
			struct braid_object_info *info);

/*
 * Posts the destroy command, and never sleeps. release() is called when the NIC confirms the
 * command or is quiesced.
 */
void braid_object_destroy_async(struct braid_object *object);

/*
 * Like braid_object_destroy_async(), but if the caller is the process that created the object, this
 * waits for release(), so that the pages no longer count against RLIMIT_MEMLOCK. It does not wait
 * for a NIC that has stopped responding.
 */
void braid_object_destroy(struct braid_object *object);

#endif
