/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The admin queue, through which the driver creates and destroys the NIC's objects, and the
 * watchdog that tracks the NIC's health.
 */
#ifndef BRAID_KERNEL_ADMIN_H
#define BRAID_KERNEL_ADMIN_H

#include <linux/wait.h>
#include <linux/workqueue.h>

#include "hw.h"
#include "uapi/braid_admin.h"

/*
 * A NIC's health only moves down this list. A PCI reset or a rebind starts afresh, with a new
 * struct braid_dev.
 */
enum braid_health {
	BRAID_NIC_ALIVE,
	BRAID_NIC_DEAD, /* gets no more commands, but may still access host memory */
	BRAID_NIC_QUIESCED, /* reset or gone, so the memory that it was given may be freed */
};

enum braid_admin_cmd_state {
	BRAID_CMD_QUEUED, /* waits for a free slot in the ring */
	BRAID_CMD_POSTED, /* is in the ring */
	BRAID_CMD_COMPLETED, /* the NIC has responded */
	BRAID_CMD_FLUSHED, /* cancelled: it was never posted, or the NIC is quiesced */
};

/* One admin command. The caller fills in the first three fields. */
struct braid_admin_cmd {
	struct braid_command command;
	struct braid_response *response; /* where to copy the response, or NULL */
	/*
	 * Called once the command is completed or flushed, and returns it to its owner. The
	 * callbacks run from a work item, in command order, and may sleep.
	 */
	void (*done)(struct braid_admin_cmd *cmd);

	struct list_head entry; /* in the queued, posted or completed list */
	u64 serial; /* numbers the commands in order of submission */
	enum braid_admin_cmd_state state;
	u8 status; /* valid once completed: an enum braid_status */
};

struct braid_admin {
	struct braid_hw *hw;
	struct braid_admin_area *area; /* the command and response rings, shared with the NIC */
	dma_addr_t area_dma;
	void (*on_dead)(struct braid_admin *admin);

	/*
	 * Protects the fields below and every submitted command. The interrupt handler takes this
	 * lock, and no other driver lock is taken inside it.
	 */
	spinlock_t lock;
	enum braid_health health;
	bool failed; /* the NIC reports BRAID_STATE_FAILED, which only a reset clears */
	struct list_head queued;
	struct list_head posted;
	struct list_head completed; /* commands whose done() has yet to be called */
	u32 producer; /* how many commands have been written to the ring */
	u32 consumer; /* how many responses have been read */
	u64 last_serial;
	u64 completed_serial;
	unsigned int silent_seconds; /* watchdog ticks since the last response */
	struct braid_admin_cmd keepalive; /* the watchdog posts it when the queue is idle */

	wait_queue_head_t waitq; /* woken by responses, watchdog ticks and the NIC's death */
	struct work_struct done_work;
	struct delayed_work watchdog;
};

/*
 * Starts the NIC and the watchdog. on_dead() is called once, in process context, when the NIC
 * leaves BRAID_NIC_ALIVE.
 */
int braid_admin_open(struct braid_admin *admin, struct braid_hw *hw,
		     void (*on_dead)(struct braid_admin *admin));
/* Marks the NIC dead, so that all commands fail from now on, and tries to reset it. */
void braid_admin_halt(struct braid_admin *admin);
/* Frees the queue. Call it after braid_admin_halt(), once nobody can post a command. */
void braid_admin_close(struct braid_admin *admin);

/* Marks the NIC dead after a fatal error, and logs the reason if the NIC was still alive. */
void braid_admin_fatal(struct braid_admin *admin, const char *reason);

static inline bool braid_admin_alive(const struct braid_admin *admin)
{
	return READ_ONCE(admin->health) == BRAID_NIC_ALIVE;
}

/* Submits a command that has a done() callback. Never sleeps or fails. */
void braid_admin_post(struct braid_admin *admin, struct braid_admin_cmd *cmd);

/*
 * Submits a command that has no done() callback, waits for the response, and returns 0.
 *
 * Returns -EIO if the NIC dies first, and -EINTR if the caller is killed first. The caller then no
 * longer owns the command: abandoned() is called when the command is completed or flushed, and must
 * free it.
 */
int braid_admin_exec(struct braid_admin *admin, struct braid_admin_cmd *cmd,
		     void (*abandoned)(struct braid_admin_cmd *cmd));

/* Translates the status of a completed command into 0 or a negative errno. */
int braid_admin_cmd_errno(const struct braid_admin_cmd *cmd);

/* Executes a command that creates no object. response may be NULL. */
int braid_admin_call(struct braid_admin *admin, const struct braid_command *command,
		     struct braid_response *response);
/* The same, for a command that has at most one argument. */
int braid_admin_query(struct braid_admin *admin, enum braid_admin_opcode opcode, u64 argument,
		      struct braid_response *response);

/*
 * Waits until every command submitted so far has completed and had its done() called. Returns early
 * if the NIC is dead or has stopped responding, or if the caller is killed.
 */
void braid_admin_drain(struct braid_admin *admin);

#endif
