/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The admin queue, and the watch that it keeps on the NIC's health. */
#ifndef BRAID_KERNEL_ADMIN_H
#define BRAID_KERNEL_ADMIN_H

#include <linux/wait.h>
#include <linux/workqueue.h>

#include "control.h"
#include "uapi/braid_admin.h"

/* It only ever gets worse. A reset or a rebind makes a new device. */
enum braid_health {
	BRAID_ALIVE,
	BRAID_DEAD, /* takes no more commands, but may still touch memory */
	BRAID_QUIET, /* reset or absent, so its memory may be freed */
};

enum braid_request_state {
	BRAID_REQUEST_WAITING, /* for a slot in the ring */
	BRAID_REQUEST_POSTED,
	BRAID_REQUEST_ANSWERED,
	BRAID_REQUEST_VOID, /* the NIC never saw it, or is quiet */
};

struct braid_request {
	struct braid_command command;
	struct braid_response *response; /* where to copy the response, or NULL */
	/* Takes the request back once it is answered or void. Runs in order, and may sleep. */
	void (*done)(struct braid_request *request);

	struct list_head link;
	u64 serial;
	enum braid_request_state state;
	u8 status; /* enum braid_status, once answered */
};

struct braid_admin {
	struct braid_function *function;
	struct braid_admin_area *area;
	dma_addr_t area_dma;
	void (*died)(struct braid_admin *admin);

	/* Guards the rest and the requests. Interrupts take it, and it nests inside any other. */
	spinlock_t lock;
	enum braid_health health;
	bool failed; /* the NIC has said so, and will answer nothing but a reset */
	struct list_head waiting;
	struct list_head posted;
	struct list_head finished; /* their done() is due */
	u32 commands; /* written to the ring */
	u32 responses; /* read from it */
	u64 last_serial;
	u64 answered_serial;
	unsigned int silent_seconds;
	struct braid_request heartbeat;

	wait_queue_head_t progress;
	struct work_struct finish;
	struct delayed_work watchdog;
};

/* Starts the NIC. died() is called once, where it may sleep, when the NIC stops being alive. */
int braid_admin_open(struct braid_admin *admin, struct braid_function *function,
		     void (*died)(struct braid_admin *admin));
/* Fails every command from now on, and resets the NIC. */
void braid_admin_halt(struct braid_admin *admin);
/* Follows braid_admin_halt(), once nothing more can be posted. */
void braid_admin_close(struct braid_admin *admin);

void braid_admin_give_up(struct braid_admin *admin, const char *reason);

static inline bool braid_admin_alive(const struct braid_admin *admin)
{
	return READ_ONCE(admin->health) == BRAID_ALIVE;
}

/* Queues a request that has a done(). Never sleeps or fails. */
void braid_admin_post(struct braid_admin *admin, struct braid_request *request);

/*
 * Queues a request that has no done(), and returns 0 once it is answered. If the
 * NIC dies (-EIO) or the caller is killed (-EINTR) first, the request is no
 * longer the caller's: abandoned() becomes its done().
 */
int braid_admin_run(struct braid_admin *admin, struct braid_request *request,
		    void (*abandoned)(struct braid_request *request));

/* The errno for the status of an answered request. */
int braid_request_error(const struct braid_request *request);

/* Runs a command that takes one number and makes nothing. */
int braid_admin_query(struct braid_admin *admin, enum braid_admin_opcode opcode, u64 argument,
		      struct braid_response *response);

/* Waits until all that is queued is done, the NIC falls silent, or the caller is killed. */
void braid_admin_settle(struct braid_admin *admin);

#endif
