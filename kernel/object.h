/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The life of a queue or region in the NIC, and of the memory that it lets the NIC touch. */
#ifndef BRAID_OBJECT_H
#define BRAID_OBJECT_H

#include "admin.h"

struct braid_object {
	struct braid_admin *admin;
	/* Frees the object and its memory, which the NIC can no longer touch. May sleep. */
	void (*release)(struct braid_object *object);
	struct braid_holding *holding;
	const struct mm_struct *owner; /* only ever compared */
	u64 handle; /* a queue's number or a region's key */
	struct braid_request destroy; /* held ready, so that destroying cannot fail */
	bool was_busy;
};

/*
 * Runs a create command for an object that has its admin and release(). A
 * queue pair's address is stored if that is not NULL. On failure the object is
 * no longer the caller's: it is released as soon as that is safe.
 */
int braid_object_create(struct braid_object *object, const struct braid_command *command,
			struct braid_address *address);

/* Gives the object up, and never sleeps. It is released when the NIC confirms or is quiet. */
void braid_object_abandon(struct braid_object *object);

/* The same, but its owner, if that is who calls, waits for the release unless the NIC is silent. */
void braid_object_destroy(struct braid_object *object);

#endif
