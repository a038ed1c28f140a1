// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/log2.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "admin.h"
#include "trace.h"

/* braid_admin_drain() stops waiting once the NIC has not responded for this long. */
#define DRAIN_TIMEOUT_SECONDS 3
/* The watchdog logs a warning once the NIC has not responded for this long. */
#define WARNING_SECONDS 10

static unsigned int admin_timeout = 600;
module_param(admin_timeout, uint, 0644);
MODULE_PARM_DESC(admin_timeout, "Seconds of silence after which a NIC is dead (default 600)");

/* A call is on the heap, because its command outlives a caller that is killed. */
struct call {
	struct braid_admin_cmd cmd;
	struct braid_response response;
};

static void complete_cmd(struct braid_admin *admin, struct braid_admin_cmd *cmd,
			 enum braid_admin_cmd_state state)
{
	lockdep_assert_held(&admin->lock);
	WRITE_ONCE(cmd->state, state);
	list_del_init(&cmd->entry);
	if (cmd->done) {
		list_add_tail(&cmd->entry, &admin->completed);
		queue_work(system_long_wq, &admin->done_work);
	}
}

static void run_done_callbacks(struct work_struct *work)
{
	struct braid_admin *admin = container_of(work, struct braid_admin, done_work);
	struct braid_admin_cmd *cmd, *next;
	LIST_HEAD(completed);

	spin_lock_irq(&admin->lock);
	list_splice_init(&admin->completed, &completed);
	spin_unlock_irq(&admin->lock);

	list_for_each_entry_safe(cmd, next, &completed, entry) {
		list_del(&cmd->entry);
		cmd->done(cmd);
		cond_resched();
	}
}

static void ring_doorbell(struct braid_admin *admin)
{
	lockdep_assert_held(&admin->lock);
	writel(admin->producer, admin->hw->regs + BRAID_REG_ADMIN_DOORBELL);
}

static void post_queued_cmds(struct braid_admin *admin)
{
	u32 before = admin->producer;

	lockdep_assert_held(&admin->lock);
	while (admin->health == BRAID_NIC_ALIVE && !list_empty(&admin->queued) &&
	       admin->producer - admin->consumer < BRAID_ADMIN_DEPTH) {
		struct braid_admin_cmd *cmd = list_first_entry(&admin->queued,
							       struct braid_admin_cmd, entry);

		admin->area->commands[admin->producer++ % BRAID_ADMIN_DEPTH] = cmd->command;
		trace_braid_admin_command(admin, cmd);
		WRITE_ONCE(cmd->state, BRAID_CMD_POSTED);
		list_move_tail(&cmd->entry, &admin->posted);
	}
	if (admin->producer != before)
		ring_doorbell(admin);
}

static const struct braid_response *next_response(struct braid_admin *admin)
{
	struct braid_response *response =
		&admin->area->responses[admin->consumer % BRAID_ADMIN_DEPTH];
	bool phase = READ_ONCE(response->flags) & BRAID_RESPONSE_PHASE;

	lockdep_assert_held(&admin->lock);
	if (list_empty(&admin->posted) || phase != !(admin->consumer & BRAID_ADMIN_DEPTH))
		return NULL;
	dma_rmb(); /* read the phase bit before the rest of the response */
	admin->consumer++;
	return response;
}

static void read_responses(struct braid_admin *admin)
{
	const struct braid_response *response;

	lockdep_assert_held(&admin->lock);
	while ((response = next_response(admin))) {
		struct braid_admin_cmd *cmd = list_first_entry(&admin->posted,
							       struct braid_admin_cmd, entry);

		cmd->status = response->status;
		trace_braid_admin_response(admin, cmd);
		if (cmd->response)
			*cmd->response = *response;
		complete_cmd(admin, cmd, BRAID_CMD_COMPLETED);
		admin->completed_serial = cmd->serial;
		admin->silent_seconds = 0;
	}
	post_queued_cmds(admin);
}

static irqreturn_t braid_admin_interrupt(int irq, void *data)
{
	struct braid_admin *admin = data;
	unsigned long flags;
	u32 before;

	spin_lock_irqsave(&admin->lock, flags);
	before = admin->consumer;
	read_responses(admin);
	/* A failed NIC raises this interrupt without writing a response. */
	if (admin->consumer == before && !list_empty(&admin->posted) && braid_hw_failed(admin->hw))
		WRITE_ONCE(admin->failed, true);
	spin_unlock_irqrestore(&admin->lock, flags);
	wake_up_all(&admin->waitq);
	return IRQ_HANDLED;
}

static void enqueue(struct braid_admin *admin, struct braid_admin_cmd *cmd)
{
	lockdep_assert_held(&admin->lock);
	cmd->serial = ++admin->last_serial;
	cmd->state = BRAID_CMD_QUEUED;
	list_add_tail(&cmd->entry, &admin->queued);
	if (admin->health == BRAID_NIC_QUIESCED)
		complete_cmd(admin, cmd, BRAID_CMD_FLUSHED);
	else
		post_queued_cmds(admin);
}

void braid_admin_post(struct braid_admin *admin, struct braid_admin_cmd *cmd)
{
	unsigned long flags;

	spin_lock_irqsave(&admin->lock, flags);
	enqueue(admin, cmd);
	spin_unlock_irqrestore(&admin->lock, flags);
}

int braid_admin_exec(struct braid_admin *admin, struct braid_admin_cmd *cmd,
		     void (*abandoned)(struct braid_admin_cmd *cmd))
{
	int err = 0;

	braid_admin_post(admin, cmd);
	wait_event_killable(admin->waitq, READ_ONCE(cmd->state) == BRAID_CMD_COMPLETED ||
						  !braid_admin_alive(admin));

	spin_lock_irq(&admin->lock);
	if (cmd->state != BRAID_CMD_COMPLETED) {
		err = admin->health == BRAID_NIC_ALIVE ? -EINTR : -EIO;
		cmd->done = abandoned;
		/*
		 * Flush a command that has not reached the ring, so that killed callers cannot pile
		 * up more abandoned commands than the ring has slots.
		 */
		if (cmd->state != BRAID_CMD_POSTED)
			complete_cmd(admin, cmd, BRAID_CMD_FLUSHED);
	}
	spin_unlock_irq(&admin->lock);
	return err;
}

int braid_admin_cmd_errno(const struct braid_admin_cmd *cmd)
{
	switch (cmd->status) {
	case BRAID_STATUS_OK:
		return 0;
	case BRAID_STATUS_INVALID:
		return -EINVAL;
	case BRAID_STATUS_NO_RESOURCES:
		return -ENOSPC;
	case BRAID_STATUS_KEY_IN_USE:
		return -EEXIST;
	default:
		return -EIO;
	}
}

static void free_call(struct braid_admin_cmd *cmd)
{
	kfree(container_of(cmd, struct call, cmd));
}

int braid_admin_call(struct braid_admin *admin, const struct braid_command *command,
		     struct braid_response *response)
{
	struct call *call = kzalloc(sizeof(*call), GFP_KERNEL);
	int err;

	if (!call)
		return -ENOMEM;
	call->cmd.command = *command;
	call->cmd.response = &call->response;
	err = braid_admin_exec(admin, &call->cmd, free_call);
	if (err)
		return err;
	if (response)
		*response = call->response;
	err = braid_admin_cmd_errno(&call->cmd);
	kfree(call);
	return err;
}

int braid_admin_query(struct braid_admin *admin, enum braid_admin_opcode opcode, u64 argument,
		      struct braid_response *response)
{
	struct braid_command command = { .opcode = cpu_to_le32(opcode) };

	command.first_peer = cpu_to_le64(argument);
	return braid_admin_call(admin, &command, response);
}

static bool is_drained(struct braid_admin *admin, u64 serial)
{
	bool drained;

	spin_lock_irq(&admin->lock);
	drained = admin->completed_serial >= serial || admin->health != BRAID_NIC_ALIVE ||
		  admin->silent_seconds >= DRAIN_TIMEOUT_SECONDS;
	spin_unlock_irq(&admin->lock);
	return drained;
}

void braid_admin_drain(struct braid_admin *admin)
{
	u64 serial;

	spin_lock_irq(&admin->lock);
	serial = admin->last_serial;
	spin_unlock_irq(&admin->lock);

	if (!wait_event_killable(admin->waitq, is_drained(admin, serial)))
		flush_work(&admin->done_work);
}

/* Returns true if this call marked the NIC dead, and false if it was dead already. */
static bool mark_dead(struct braid_admin *admin)
{
	bool was_alive;

	spin_lock_irq(&admin->lock);
	was_alive = admin->health == BRAID_NIC_ALIVE;
	if (was_alive)
		WRITE_ONCE(admin->health, BRAID_NIC_DEAD);
	spin_unlock_irq(&admin->lock);

	if (was_alive) {
		admin->on_dead(admin);
		wake_up_all(&admin->waitq);
	}
	return was_alive;
}

void braid_admin_fatal(struct braid_admin *admin, const char *reason)
{
	if (mark_dead(admin))
		pci_err(admin->hw->pdev,
			"marking the NIC dead because %s: check braid-nic, then write 1 to /sys/bus/pci/devices/%s/reset\n",
			reason, pci_name(admin->hw->pdev));
}

/*
 * Flushes every pending command, whose done() then frees the memory that the command refers to.
 * Call this only when the NIC is known to have stopped all DMA.
 */
static void flush_cmds(struct braid_admin *admin)
{
	struct braid_admin_cmd *cmd, *next;

	spin_lock_irq(&admin->lock);
	WRITE_ONCE(admin->health, BRAID_NIC_QUIESCED);
	list_splice_init(&admin->posted, &admin->queued);
	list_for_each_entry_safe(cmd, next, &admin->queued, entry)
		complete_cmd(admin, cmd, BRAID_CMD_FLUSHED);
	spin_unlock_irq(&admin->lock);
}

static void quiesce(struct braid_admin *admin)
{
	if (braid_hw_reset(admin->hw))
		flush_cmds(admin);
}

/*
 * A NIC that does not respond may only be stopped or short of CPU time. A cleared `running` word
 * proves that it was reset or that braid-nic has exited.
 */
static bool nic_is_gone(const struct braid_admin *admin)
{
	return !(le32_to_cpu(READ_ONCE(admin->area->running)) & BRAID_RUNNING_MASK);
}

/*
 * Returns for how many seconds a command has gone unanswered. An idle queue gets a keep-alive
 * command, so that a hung NIC is noticed even then. Seconds are counted in ticks and not by the
 * clock, so that pausing the guest cannot cause a timeout.
 */
static unsigned int watchdog_tick(struct braid_admin *admin)
{
	unsigned int seconds;

	spin_lock_irq(&admin->lock);
	read_responses(admin);
	if (!list_empty(&admin->posted))
		admin->silent_seconds++;
	else if (admin->health == BRAID_NIC_ALIVE)
		enqueue(admin, &admin->keepalive);
	seconds = admin->silent_seconds;
	/*
	 * The interrupt that reports a failed NIC may have been lost, or merged with the one for a
	 * response. Ringing the doorbell makes a failed NIC raise it again. Back off exponentially,
	 * because a stopped braid-nic leaves every doorbell unread in its socket.
	 */
	if (admin->health == BRAID_NIC_ALIVE && is_power_of_2(seconds))
		ring_doorbell(admin);
	spin_unlock_irq(&admin->lock);
	wake_up_all(&admin->waitq);
	return seconds;
}

/*
 * Runs once a second until the NIC is quiesced.
 *
 * A dead NIC is reset only when it responds again or has reported failure. Reading a register of a
 * stopped braid-nic would freeze the guest until QEMU's x-msg-timeout (5 s by default), and QEMU
 * would then drop its connection to braid-nic for good.
 */
static void braid_admin_watchdog(struct work_struct *work)
{
	struct braid_admin *admin = container_of(work, struct braid_admin, watchdog.work);
	unsigned int silent_seconds = watchdog_tick(admin);
	bool failed = READ_ONCE(admin->failed);

	if (failed) {
		braid_admin_fatal(admin, "it cannot use the admin queue (is guest memory shared?)");
	} else if (nic_is_gone(admin)) {
		if (mark_dead(admin))
			pci_err(admin->hw->pdev,
				"the NIC is gone: braid-nic has ended, or the device was unplugged or reset\n");
		flush_cmds(admin);
		return;
	}
	if (silent_seconds == WARNING_SECONDS && braid_admin_alive(admin))
		pci_warn(
			admin->hw->pdev,
			"the NIC has not answered for %u s: is braid-nic stopped, or its host overloaded?\n",
			silent_seconds);
	if (silent_seconds > max_t(unsigned int, READ_ONCE(admin_timeout), DRAIN_TIMEOUT_SECONDS))
		braid_admin_fatal(admin, "it stopped answering commands");

	if (!braid_admin_alive(admin) && (failed || !silent_seconds))
		quiesce(admin);
	if (READ_ONCE(admin->health) != BRAID_NIC_QUIESCED)
		queue_delayed_work(system_long_wq, &admin->watchdog, HZ);
}

int braid_admin_open(struct braid_admin *admin, struct braid_hw *hw,
		     void (*on_dead)(struct braid_admin *admin))
{
	struct pci_dev *pdev = hw->pdev;
	int err;

	admin->hw = hw;
	admin->on_dead = on_dead;
	admin->keepalive.command.opcode = cpu_to_le32(BRAID_ADMIN_IDENTIFY);
	spin_lock_init(&admin->lock);
	INIT_LIST_HEAD(&admin->queued);
	INIT_LIST_HEAD(&admin->posted);
	INIT_LIST_HEAD(&admin->completed);
	init_waitqueue_head(&admin->waitq);
	INIT_WORK(&admin->done_work, run_done_callbacks);
	INIT_DELAYED_WORK(&admin->watchdog, braid_admin_watchdog);

	admin->area = dma_alloc_coherent(&pdev->dev, sizeof(*admin->area), &admin->area_dma,
					 GFP_KERNEL);
	if (!admin->area)
		return -ENOMEM;
	err = pci_request_irq(pdev, BRAID_VECTOR_ADMIN, braid_admin_interrupt, NULL, admin,
			      "braid-admin@%s", pci_name(pdev));
	if (err) {
		dma_free_coherent(&pdev->dev, sizeof(*admin->area), admin->area, admin->area_dma);
		return err;
	}
	err = braid_hw_start(hw, admin->area_dma);
	if (err) {
		braid_admin_halt(admin);
		braid_admin_close(admin);
		return err;
	}
	queue_delayed_work(system_long_wq, &admin->watchdog, HZ);
	return 0;
}

void braid_admin_halt(struct braid_admin *admin)
{
	mark_dead(admin);
	cancel_delayed_work_sync(&admin->watchdog);
	if (admin->health != BRAID_NIC_QUIESCED)
		quiesce(admin);
}

void braid_admin_close(struct braid_admin *admin)
{
	struct pci_dev *pdev = admin->hw->pdev;

	pci_free_irq(pdev, BRAID_VECTOR_ADMIN, admin);
	/* A done() callback may post another command, which queues the work again. */
	while (flush_work(&admin->done_work))
		;
	if (admin->health == BRAID_NIC_QUIESCED)
		dma_free_coherent(&pdev->dev, sizeof(*admin->area), admin->area, admin->area_dma);
	else
		pci_err(pdev,
			"the NIC does not reset, so the memory that it was given is never freed\n");
}
