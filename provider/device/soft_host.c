// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/device/soft_host.h"

#include <endian.h>
#include <errno.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "lib/system.h"
#include "provider/device/lock.h"

/* The service thread takes over once a whole period this long has passed without a poll. */
#define STANDBY_PERIOD (2 * MSEC)
/* The period while the caller sends in bursts. Sending is put off for two at most. */
#define ALERT_PERIOD (200 * USEC)
/* The peer can work on these while we gather the next. */
#define MOST_PUT_OFF 32

/* MPI libraries poll again before they look at what has come. So soon, that only delays them. */
#define TOO_SOON (10 * USEC)

/* A caller that has polled in vain for this long, with no pause, lets others have the processor. */
#define SPIN_TIME (50 * USEC)

#define PACE_BURSTING 0x1 /* since the service thread last looked, the caller wished to put off */
#define PACE_ALERT 0x2 /* the period is the short one, so it may */

static void deliver(void *context, const struct braid_delivery *delivery, const void *packet,
		    size_t length)
{
	struct soft_host *host = context;

	braid_nic_receive(host->nic, delivery, packet, length, host->now);
}

static void transmit(struct soft_host *host)
{
	host->put_off = 0;
	if (braid_nic_run(host->nic, host->now))
		host->busy_at = host->now;
	braid_link_flush(host->link, host->now);
}

static void take_turn(struct soft_host *host)
{
	host->now = braid_now();
	braid_link_receive(host->link, host->now, deliver, host);
	transmit(host);
}

static uint64_t next_turn(const struct soft_host *host, struct pollfd *socket)
{
	return min_u64(braid_nic_deadline(host->nic), braid_link_wait(host->link, socket));
}

/* Sleeps until the deadline, a wake-up, or an event on the socket if there is one. */
static void doze(struct soft_host *host, const struct pollfd *socket, uint64_t deadline)
{
	struct pollfd fds[2] = { { .fd = host->wake_fd, .events = POLLIN }, { .fd = -1 } };
	eventfd_t count;

	if (socket)
		fds[1] = *socket;
	braid_poll_until(fds, ARRAY_SIZE(fds), deadline);
	if (fds[0].revents)
		eventfd_read(host->wake_fd, &count);
}

static void serve(struct soft_host *host)
{
	struct pollfd socket;
	uint64_t deadline;

	atomic_fetch_and(&host->pace, ~PACE_ALERT);
	pthread_mutex_lock(&host->lock);
	take_turn(host);
	deadline = next_turn(host, &socket);
	host->asleep = true;
	host->wake_at = deadline;
	pthread_mutex_unlock(&host->lock);
	doze(host, &socket, deadline);
}

/* It touches neither lock nor socket, so it costs a polling caller little. */
static void stand_by(struct soft_host *host)
{
	unsigned int pace = atomic_load(&host->pace);

	while (!atomic_compare_exchange_weak(&host->pace, &pace,
					     pace & PACE_BURSTING ? PACE_ALERT : 0))
		;
	doze(host, NULL, braid_now() + (pace & PACE_BURSTING ? ALERT_PERIOD : STANDBY_PERIOD));
}

static void *service_thread(void *argument)
{
	struct soft_host *host = argument;

	pthread_setname_np(pthread_self(), "braid-soft-nic");
	while (!atomic_load(&host->stopping)) {
		if (atomic_exchange_explicit(&host->polled, false, memory_order_relaxed))
			stand_by(host);
		else
			serve(host);
	}
	return NULL;
}

static void wake(struct soft_host *host)
{
	host->asleep = false;
	eventfd_write(host->wake_fd, 1);
}

/* The caller may now leave for good, so the service thread must not oversleep what it began. */
static void hand_back(struct soft_host *host)
{
	struct pollfd socket;

	if (host->asleep && next_turn(host, &socket) < host->wake_at)
		wake(host);
	pthread_mutex_unlock(&host->lock);
}

/* Returns whether it has left the sending. */
static bool take_callers_turn(struct soft_host *host)
{
	uint64_t now = braid_now();

	if (host->just_received && !host->put_off && now < host->now + TOO_SOON) {
		host->just_received = false;
		return false;
	}
	if (now > host->now + TOO_SOON)
		host->busy_at = now;
	host->now = now;
	if (host->put_off)
		transmit(host);
	host->just_received = braid_link_receive(host->link, now, deliver, host);
	if (host->just_received)
		host->busy_at = now;
	else
		transmit(host);
	return host->just_received;
}

bool soft_host_poll(struct soft_host *host)
{
	bool received, spinning;

	/* Before the lock, which a busy service thread would otherwise keep taking. */
	atomic_store_explicit(&host->polled, true, memory_order_relaxed);
	pthread_mutex_lock(&host->lock);
	received = take_callers_turn(host);
	spinning = host->now > host->busy_at + SPIN_TIME;
	if (spinning)
		host->busy_at = host->now;
	/* Left waiting on the socket, it would be scheduled for every packet. */
	if (host->asleep)
		wake(host);
	pthread_mutex_unlock(&host->lock);
	if (spinning)
		sched_yield();
	return received;
}

void soft_host_release(struct soft_host *host)
{
	bool polled = atomic_exchange_explicit(&host->polled, false, memory_order_relaxed);

	pthread_mutex_lock(&host->lock);
	if (polled || !host->asleep)
		wake(host);
	pthread_mutex_unlock(&host->lock);
}

static bool may_put_off(struct soft_host *host)
{
	return atomic_fetch_or(&host->pace, PACE_BURSTING) & PACE_ALERT &&
	       ++host->put_off < MOST_PUT_OFF;
}

void soft_host_ring(struct soft_host *host, uint32_t qp, bool more_may_follow)
{
	pthread_mutex_lock(&host->lock);
	if (qp)
		braid_nic_doorbell(host->nic, 0, qp);
	host->now = braid_now();
	if (!more_may_follow || !may_put_off(host))
		transmit(host);
	hand_back(host);
}

enum braid_status soft_host_command(struct soft_host *host, const struct braid_command *command,
				    struct braid_response *response)
{
	pthread_mutex_lock(&host->lock);
	braid_nic_admin(host->nic, command, response);
	hand_back(host);
	return response->status;
}

/* Reading them walks no structure, so it is safe even in the middle of an interrupted turn. */
void soft_host_counters(struct soft_host *host, struct braid_response *response)
{
	struct braid_command command = { .bytes = { 0 } };
	bool locked = lock_unless_stuck(&host->lock, 1);

	command.opcode = htole32(BRAID_ADMIN_READ_COUNTERS);
	braid_nic_admin(host->nic, &command, response);
	if (locked)
		pthread_mutex_unlock(&host->lock);
}

void soft_host_hold(struct soft_host *host, bool held)
{
	if (held)
		host->held = lock_unless_stuck(&host->lock, FORK_PATIENCE_SECONDS);
	else if (host->held)
		pthread_mutex_unlock(&host->lock);
}

static void close_descriptors(struct soft_host *host)
{
	descriptor_close(&host->wake_fd);
	descriptor_close(&host->interrupt_fd);
}

static int open_descriptors(struct soft_host *host)
{
	host->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	host->interrupt_fd = host->wake_fd < 0 ? -1 : eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return host->interrupt_fd < 0 ? -errno : 0;
}

void soft_host_forget(struct soft_host *host)
{
	host->forgotten = htole32(1);
	host->owner = 0;
	braid_link_hang_up(host->link);
	close_descriptors(host);
}

static int start_thread(struct soft_host *host)
{
	host->lock = (pthread_mutex_t)OWNED_LOCK;
	host->owner = getpid();
	return braid_start_thread(&host->thread, service_thread, host);
}

static void interrupt(void *context, uint32_t cq)
{
	struct soft_host *host = context;

	eventfd_write(host->interrupt_fd, 1);
}

int soft_host_start(struct soft_host *host, const struct braid_link_config *config,
		    uint64_t public_nonce, struct braid_error *error)
{
	struct braid_nic_config nic = {
		.host = host,
		.interrupt = interrupt,
		.random = braid_random,
		.public_nonce = public_nonce,
	};
	int err = braid_link_open(config, &host->link, error);

	if (err)
		return err;
	nic.network = braid_link_network(host->link);
	host->nic = braid_nic_create(&nic);
	if (!host->nic) {
		err = -ENOMEM;
		goto close_link;
	}
	err = open_descriptors(host) ?: start_thread(host);
	if (err)
		goto destroy_nic;
	return 0;

destroy_nic:
	close_descriptors(host);
	braid_nic_destroy(host->nic);
close_link:
	braid_link_close(host->link);
	return braid_fail(error, err, "cannot start the soft NIC: %s", strerror(-err));
}

static void linger(struct soft_host *host)
{
	struct pollfd socket;

	take_turn(host);
	braid_nic_close(host->nic, host->now);
	for (take_turn(host); braid_nic_lingers(host->nic); take_turn(host))
		doze(host, &socket, next_turn(host, &socket));
}

void soft_host_stop(struct soft_host *host)
{
	/* A forked child has no service thread, and must not speak for its parent. */
	if (host->owner == getpid()) {
		atomic_store(&host->stopping, true);
		eventfd_write(host->wake_fd, 1);
		pthread_join(host->thread, NULL);
		linger(host);
	}
	braid_nic_destroy(host->nic);
	braid_link_close(host->link);
	close_descriptors(host);
}
