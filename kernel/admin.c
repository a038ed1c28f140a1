// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/log2.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "admin.h"
#include "trace.h"

/* Silence after which nobody waits for a destroy command. */
#define SETTLE_SECONDS 3

static unsigned int admin_timeout = 30;
module_param(admin_timeout, uint, 0644);
MODULE_PARM_DESC(admin_timeout, "Seconds of silence after which a NIC is dead (default 30)");

struct query {
	struct braid_request request;
	struct braid_response response;
};

static void finish_request(struct braid_admin *admin, struct braid_request *request,
			   enum braid_request_state state)
{
	lockdep_assert_held(&admin->lock);
	WRITE_ONCE(request->state, state);
	list_del_init(&request->link);
	if (request->done) {
		list_add_tail(&request->link, &admin->finished);
		queue_work(system_long_wq, &admin->finish);
	}
}

static void hand_back_finished(struct work_struct *work)
{
	struct braid_admin *admin = container_of(work, struct braid_admin, finish);
	struct braid_request *request, *next;
	LIST_HEAD(finished);

	spin_lock_irq(&admin->lock);
	list_splice_init(&admin->finished, &finished);
	spin_unlock_irq(&admin->lock);

	list_for_each_entry_safe(request, next, &finished, link) {
		list_del(&request->link);
		request->done(request);
		cond_resched();
	}
}

static void ring_doorbell(struct braid_admin *admin)
{
	writel(admin->commands, admin->function->regs + BRAID_REG_ADMIN_DOORBELL);
}

static void fill_ring(struct braid_admin *admin)
{
	u32 before = admin->commands;

	lockdep_assert_held(&admin->lock);
	while (admin->health == BRAID_ALIVE && !list_empty(&admin->waiting) &&
	       admin->commands - admin->responses < BRAID_ADMIN_DEPTH) {
		struct braid_request *request = list_first_entry(&admin->waiting,
								 struct braid_request, link);

		admin->area->commands[admin->commands++ % BRAID_ADMIN_DEPTH] = request->command;
		trace_braid_admin_command(admin, request);
		WRITE_ONCE(request->state, BRAID_REQUEST_POSTED);
		list_move_tail(&request->link, &admin->posted);
	}
	if (admin->commands != before)
		ring_doorbell(admin);
}

static const struct braid_response *next_response(struct braid_admin *admin)
{
	struct braid_response *response =
		&admin->area->responses[admin->responses % BRAID_ADMIN_DEPTH];
	bool phase = READ_ONCE(response->flags) & BRAID_RESPONSE_PHASE;

	if (list_empty(&admin->posted) || phase != !(admin->responses & BRAID_ADMIN_DEPTH))
		return NULL;
	dma_rmb(); /* the phase before the rest */
	admin->responses++;
	return response;
}

static void read_responses(struct braid_admin *admin)
{
	const struct braid_response *response;

	lockdep_assert_held(&admin->lock);
	while ((response = next_response(admin))) {
		struct braid_request *request = list_first_entry(&admin->posted,
								 struct braid_request, link);

		request->status = response->status;
		trace_braid_admin_response(admin, request);
		if (request->response)
			*request->response = *response;
		finish_request(admin, request, BRAID_REQUEST_ANSWERED);
		admin->answered_serial = request->serial;
		admin->silent_seconds = 0;
	}
	fill_ring(admin);
}

static irqreturn_t admin_interrupt(int irq, void *data)
{
	struct braid_admin *admin = data;
	unsigned long flags;
	u32 before;

	spin_lock_irqsave(&admin->lock, flags);
	before = admin->responses;
	read_responses(admin);
	/* An interrupt that answers nothing is how a NIC says that it has failed. */
	if (admin->responses == before && !list_empty(&admin->posted) &&
	    braid_function_failed(admin->function))
		WRITE_ONCE(admin->failed, true);
	spin_unlock_irqrestore(&admin->lock, flags);
	wake_up_all(&admin->progress);
	return IRQ_HANDLED;
}

static void enqueue(struct braid_admin *admin, struct braid_request *request)
{
	lockdep_assert_held(&admin->lock);
	request->serial = ++admin->last_serial;
	request->state = BRAID_REQUEST_WAITING;
	list_add_tail(&request->link, &admin->waiting);
	if (admin->health == BRAID_QUIET)
		finish_request(admin, request, BRAID_REQUEST_VOID);
	else
		fill_ring(admin);
}

void braid_admin_post(struct braid_admin *admin, struct braid_request *request)
{
	unsigned long flags;

	spin_lock_irqsave(&admin->lock, flags);
	enqueue(admin, request);
	spin_unlock_irqrestore(&admin->lock, flags);
}

int braid_admin_run(struct braid_admin *admin, struct braid_request *request,
		    void (*abandoned)(struct braid_request *request))
{
	int err = 0;

	braid_admin_post(admin, request);
	wait_event_killable(admin->progress, READ_ONCE(request->state) == BRAID_REQUEST_ANSWERED ||
						     !braid_admin_alive(admin));

	spin_lock_irq(&admin->lock);
	if (request->state != BRAID_REQUEST_ANSWERED) {
		err = admin->health == BRAID_ALIVE ? -EINTR : -EIO;
		request->done = abandoned;
		/* So abandoned requests never outnumber the ring's slots. */
		if (request->state != BRAID_REQUEST_POSTED)
			finish_request(admin, request, BRAID_REQUEST_VOID);
	}
	spin_unlock_irq(&admin->lock);
	return err;
}

int braid_request_error(const struct braid_request *request)
{
	switch (request->status) {
	case BRAID_STATUS_OK:
		return 0;
	case BRAID_STATUS_INVALID:
		return -EINVAL;
	case BRAID_STATUS_NO_RESOURCES:
		return -ENOSPC;
	default:
		return -EIO;
	}
}

static void free_query(struct braid_request *request)
{
	kfree(container_of(request, struct query, request));
}

int braid_admin_query(struct braid_admin *admin, enum braid_admin_opcode opcode, u64 argument,
		      struct braid_response *response)
{
	struct query *query = kzalloc(sizeof(*query), GFP_KERNEL);
	int err;

	if (!query)
		return -ENOMEM;
	query->request.command.opcode = cpu_to_le32(opcode);
	query->request.command.first_peer = cpu_to_le64(argument);
	query->request.response = &query->response;
	err = braid_admin_run(admin, &query->request, free_query);
	if (err)
		return err;
	*response = query->response;
	err = braid_request_error(&query->request);
	kfree(query);
	return err;
}

static bool settled(struct braid_admin *admin, u64 serial)
{
	bool over;

	spin_lock_irq(&admin->lock);
	over = admin->answered_serial >= serial || admin->health != BRAID_ALIVE ||
	       admin->silent_seconds >= SETTLE_SECONDS;
	spin_unlock_irq(&admin->lock);
	return over;
}

void braid_admin_settle(struct braid_admin *admin)
{
	u64 serial;

	spin_lock_irq(&admin->lock);
	serial = admin->last_serial;
	spin_unlock_irq(&admin->lock);

	if (!wait_event_killable(admin->progress, settled(admin, serial)))
		flush_work(&admin->finish);
}

/* Returns whether it was alive until now. */
static bool declare_dead(struct braid_admin *admin)
{
	bool was_alive;

	spin_lock_irq(&admin->lock);
	was_alive = admin->health == BRAID_ALIVE;
	if (was_alive)
		WRITE_ONCE(admin->health, BRAID_DEAD);
	spin_unlock_irq(&admin->lock);

	if (was_alive) {
		admin->died(admin);
		wake_up_all(&admin->progress);
	}
	return was_alive;
}

void braid_admin_give_up(struct braid_admin *admin, const char *reason)
{
	if (declare_dead(admin))
		pci_err(admin->function->pci,
			"giving the NIC up for dead, as %s: check braid-nic, then write 1 to /sys/bus/pci/devices/%s/reset\n",
			reason, pci_name(admin->function->pci));
}

/* Only a NIC that is known to be quiet gets its requests voided, and so its memory freed. */
static void quieten(struct braid_admin *admin)
{
	struct braid_request *request, *next;

	if (!braid_function_reset(admin->function))
		return;

	spin_lock_irq(&admin->lock);
	WRITE_ONCE(admin->health, BRAID_QUIET);
	list_splice_init(&admin->posted, &admin->waiting);
	list_for_each_entry_safe(request, next, &admin->waiting, link)
		finish_request(admin, request, BRAID_REQUEST_VOID);
	spin_unlock_irq(&admin->lock);
}

/*
 * An idle queue gets a command, so that a NIC's death is noticed. Ticks are
 * counted rather than time, so that pausing the machine kills nothing.
 */
static unsigned int count_silence(struct braid_admin *admin)
{
	unsigned int seconds;

	spin_lock_irq(&admin->lock);
	read_responses(admin);
	if (!list_empty(&admin->posted))
		admin->silent_seconds++;
	else if (admin->health == BRAID_ALIVE)
		enqueue(admin, &admin->heartbeat);
	seconds = admin->silent_seconds;
	/*
	 * A failed NIC's interrupt may have been lost, or merged with an answer's, and
	 * a doorbell gets another. Few are rung, since a stopped NIC reads none.
	 */
	if (admin->health == BRAID_ALIVE && is_power_of_2(seconds))
		ring_doorbell(admin);
	spin_unlock_irq(&admin->lock);
	wake_up_all(&admin->progress);
	return seconds;
}

/*
 * A dead NIC is reset only once it answers again. Reading a register of a stopped
 * braid-nic freezes the guest for seconds, and makes QEMU hang up on it for good.
 */
static void watch(struct work_struct *work)
{
	struct braid_admin *admin = container_of(work, struct braid_admin, watchdog.work);
	unsigned int silence = count_silence(admin);
	bool failed = READ_ONCE(admin->failed);

	if (failed)
		braid_admin_give_up(admin,
				    "it cannot use the admin queue (is guest memory shared?)");
	if (silence > max_t(unsigned int, READ_ONCE(admin_timeout), SETTLE_SECONDS))
		braid_admin_give_up(admin, "it stopped answering commands");

	if (!braid_admin_alive(admin) && (failed || !silence))
		quieten(admin);
	if (READ_ONCE(admin->health) != BRAID_QUIET)
		queue_delayed_work(system_long_wq, &admin->watchdog, HZ);
}

int braid_admin_open(struct braid_admin *admin, struct braid_function *function,
		     void (*died)(struct braid_admin *admin))
{
	struct pci_dev *pci = function->pci;
	int err;

	admin->function = function;
	admin->died = died;
	admin->heartbeat.command.opcode = cpu_to_le32(BRAID_ADMIN_IDENTIFY);
	spin_lock_init(&admin->lock);
	INIT_LIST_HEAD(&admin->waiting);
	INIT_LIST_HEAD(&admin->posted);
	INIT_LIST_HEAD(&admin->finished);
	init_waitqueue_head(&admin->progress);
	INIT_WORK(&admin->finish, hand_back_finished);
	INIT_DELAYED_WORK(&admin->watchdog, watch);

	admin->area = dma_alloc_coherent(&pci->dev, sizeof(*admin->area), &admin->area_dma,
					 GFP_KERNEL);
	if (!admin->area)
		return -ENOMEM;
	err = pci_request_irq(pci, BRAID_VECTOR_ADMIN, admin_interrupt, NULL, admin,
			      "braid-admin@%s", pci_name(pci));
	if (err) {
		dma_free_coherent(&pci->dev, sizeof(*admin->area), admin->area, admin->area_dma);
		return err;
	}
	err = braid_function_start(function, admin->area_dma);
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
	declare_dead(admin);
	cancel_delayed_work_sync(&admin->watchdog);
	if (admin->health != BRAID_QUIET)
		quieten(admin);
}

void braid_admin_close(struct braid_admin *admin)
{
	struct pci_dev *pci = admin->function->pci;

	pci_free_irq(pci, BRAID_VECTOR_ADMIN, admin);
	/* A done() may post another request, which queues the work again. */
	while (flush_work(&admin->finish))
		;
	if (admin->health == BRAID_QUIET)
		dma_free_coherent(&pci->dev, sizeof(*admin->area), admin->area, admin->area_dma);
	else
		pci_err(pci,
			"the NIC does not reset, so the memory that it was given is never freed\n");
}
