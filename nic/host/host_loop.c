// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/host/host_loop.h"

static void deliver(void *context, const struct braid_rx_meta *meta, const void *packet,
		    size_t length)
{
	struct host_loop *loop = context;

	if (likely(!loop->drop_rx))
		braid_nic_receive(loop->nic, meta, packet, length, loop->now);
}

bool host_loop_receive(struct host_loop *loop)
{
	if (!braid_udp_receive(loop->link, loop->now, deliver, loop))
		return false;
	loop->spin.busy_at = loop->now;
	return true;
}

void host_loop_transmit(struct host_loop *loop)
{
	if (braid_nic_run(loop->nic, loop->now))
		loop->spin.busy_at = loop->now;
	braid_udp_flush(loop->link, loop->now);
}

void host_loop_progress(struct host_loop *loop)
{
	loop->now = braid_now();
	if (!loop->rx_idle)
		host_loop_receive(loop);
	loop->rx_idle = false;
	host_loop_transmit(loop);
}

static uint64_t next_deadline(const struct host_loop *loop, uint64_t link_deadline)
{
	return min_u64(link_deadline, braid_nic_deadline(loop->nic));
}

uint64_t host_loop_deadline(const struct host_loop *loop, struct pollfd *socket)
{
	return next_deadline(loop, braid_udp_prepare_wait(loop->link, socket));
}

void host_loop_wait(struct host_loop *loop, struct pollfd *fds, nfds_t count)
{
	struct pollfd *socket = &fds[count - 1];
	uint64_t link_deadline = braid_udp_prepare_wait(loop->link, socket);
	uint64_t deadline = next_deadline(loop, link_deadline);

	if (deadline > loop->now) {
		if (!spin_should_sleep(&loop->spin, loop->now)) {
			spin_yield(&loop->spin);
			deadline = 0;
		} else if (!braid_nic_prepare_wait(loop->nic)) {
			deadline = 0;
		}
	}
	braid_poll_until(fds, count, deadline);
	/* A deadline of zero means that the link has packets which its socket does not show. */
	loop->rx_idle = link_deadline && !socket->revents;
}

void host_loop_linger(struct host_loop *loop)
{
	struct pollfd socket;

	host_loop_progress(loop);
	braid_nic_close(loop->nic, loop->now);
	for (host_loop_progress(loop); braid_nic_lingers(loop->nic); host_loop_progress(loop))
		braid_poll_until(&socket, 1, host_loop_deadline(loop, &socket));
	braid_udp_finish_offload(loop->link);
}
