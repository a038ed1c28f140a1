// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A long cable between two interfaces, for kernels without netem. It prints "ready", and forwards
 * IPv4 frames unchanged and in order until its standard input closes. Then it prints how many it
 * dropped, and by how many nanoseconds the mean round trip was too long, as it is when CPU is short.
 *
 * Given a rate and a queue, the first direction is also a tail-drop bottleneck, whose drops are not
 * counted. That needs no timer for each frame, as tbf does.
 *
 * Each direction's FIFO is a PACKET_RX_RING, which net.core.rmem_max does not limit. The kernel
 * stamps a frame as it enters the ring, so this process need not run until the frame is due.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "util/parse.h"
#include "util/system.h"

#define SLOT_SIZE (2 * KIB) /* for an MTU of 1,500 */
#define SLOTS 32768 /* 25 ms at 15 Gbit/s */
#define BLOCK_SIZE (64 * KIB)
#define BATCH 64
/*
 * A timed sleep lasts at least a quarter of the delay, or this if that is less. Frames then leave in
 * batches, since a wake-up costs more than a frame.
 */
#define MAX_TICK (250 * USEC)

struct port {
	int fd;
	int output_fd;
	uint64_t delay;
	uint64_t mbits; /* zero for no limit */
	uint64_t queue; /* in bytes */
	uint64_t busy_until; /* when the bottleneck will have sent all that it has accepted */
	pthread_t thread;
	char *ring;
	uint64_t consumed;
	uint64_t dropped;
	uint64_t total_lateness;
};

static void set_option(int fd, int name, const void *value, socklen_t size)
{
	if (setsockopt(fd, SOL_PACKET, name, value, size))
		err(1, "cannot set packet socket option %d", name);
}

static struct port open_port(const char *interface, uint64_t delay)
{
	/* A socket that is bound to one protocol does not see outgoing frames. */
	const struct sockaddr_ll address = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(ETH_P_IP),
		.sll_ifindex = (int)if_nametoindex(interface),
	};
	const struct tpacket_req ring = {
		.tp_block_size = BLOCK_SIZE,
		.tp_block_nr = SLOTS * SLOT_SIZE / BLOCK_SIZE,
		.tp_frame_size = SLOT_SIZE,
		.tp_frame_nr = SLOTS,
	};
	const int version = TPACKET_V2, on = 1;
	struct port port = { .delay = delay };

	if (!address.sll_ifindex)
		errx(1, "there is no interface named %s", interface);
	port.fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	if (port.fd < 0)
		err(1, "cannot open a packet socket");
	set_option(port.fd, PACKET_VERSION, &version, sizeof(version));
	/* A veth leaves checksums unfinished, and the virtio header carries that fact across. */
	set_option(port.fd, PACKET_VNET_HDR, &on, sizeof(on));
	set_option(port.fd, PACKET_RX_RING, &ring, sizeof(ring));
	port.ring = mmap(NULL, SLOTS * SLOT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, port.fd, 0);
	if (port.ring == MAP_FAILED)
		err(1, "cannot map the ring of %s", interface);
	if (bind(port.fd, (const struct sockaddr *)&address, sizeof(address)))
		err(1, "cannot bind to %s", interface);
	return port;
}

static struct tpacket2_hdr *slot(const struct port *port, unsigned int position)
{
	return (void *)(port->ring + (port->consumed + position) % SLOTS * SLOT_SIZE);
}

/* Returns the time on the clock of the ring's stamps. */
static uint64_t wall_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * SEC + now.tv_nsec;
}

static uint64_t wire_time(const struct port *port, uint64_t bytes)
{
	return port->mbits ? bytes * 8 * USEC / port->mbits : 0;
}

static uint64_t arrival_time(const struct tpacket2_hdr *frame)
{
	return frame->tp_sec * SEC + frame->tp_nsec;
}

/* Returns when the next frame is due, or NEVER if its slot is empty. */
static uint64_t due_time(const struct port *port, const struct tpacket2_hdr *frame)
{
	if (!(__atomic_load_n(&frame->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
		return NEVER;
	return max_u64(arrival_time(frame), port->busy_until) + wire_time(port, frame->tp_len) +
	       port->delay;
}

static bool found_queue_full(const struct port *port, const struct tpacket2_hdr *frame)
{
	return port->mbits && port->busy_until + wire_time(port, frame->tp_len) >
				      arrival_time(frame) + wire_time(port, port->queue);
}

/* Sends one batch of the frames that are due, and returns the time left for the next frame. */
static uint64_t forward(struct port *from)
{
	struct mmsghdr messages[BATCH];
	struct iovec vectors[BATCH];
	uint64_t now = wall_clock(), due;
	unsigned int taken = 0, count = 0;

	while (taken < BATCH && (due = due_time(from, slot(from, taken))) <= now) {
		struct tpacket2_hdr *frame = slot(from, taken++);

		if (frame->tp_snaplen < frame->tp_len)
			errx(1, "a frame of %u bytes is too long (use MTU 1500 and gso_max_segs 1)",
			     frame->tp_len);
		from->total_lateness += now - due;
		if (found_queue_full(from, frame))
			continue;
		from->busy_until = due - from->delay;
		vectors[count] = (struct iovec){
			.iov_base = (char *)frame + frame->tp_mac - sizeof(struct virtio_net_hdr),
			.iov_len = sizeof(struct virtio_net_hdr) + frame->tp_len,
		};
		messages[count] = (struct mmsghdr){
			.msg_hdr = { .msg_iov = &vectors[count], .msg_iovlen = 1 },
		};
		count++;
	}
	for (unsigned int done = 0; done < count;) {
		int sent = sendmmsg(from->output_fd, messages + done, count - done, 0);

		if (sent < 0 && errno != ENOBUFS)
			err(1, "cannot send a frame");
		from->dropped += sent < 0;
		done += sent < 0 ? 1 : sent;
	}
	for (unsigned int i = 0; i < taken; i++)
		__atomic_store_n(&slot(from, i)->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
	from->consumed += taken;
	due = due_time(from, slot(from, 0));
	return due == NEVER ? NEVER : due - min_u64(due, wall_clock());
}

/*
 * Each direction has a thread, because a send also runs the stacks downstream: the router and the
 * receiver for data, and the TCP sender for an ACK.
 */
static void *run(void *argument)
{
	struct port *port = argument;
	struct pollfd input = { .fd = port->fd, .events = POLLIN };
	uint64_t tick = min_u64(port->delay / 4, MAX_TICK);

	for (;;) {
		uint64_t left = forward(port);

		if (left == NEVER)
			braid_poll_until(&input, 1, NEVER);
		else if (left)
			braid_poll_until(NULL, 0, braid_now() + max_u64(left, tick));
	}
	return NULL;
}

static uint64_t drops(const struct port *port)
{
	struct tpacket_stats ring;
	socklen_t size = sizeof(ring);

	if (getsockopt(port->fd, SOL_PACKET, PACKET_STATISTICS, &ring, &size))
		err(1, "cannot read a ring's statistics");
	return port->dropped + ring.tp_drops;
}

static uint64_t mean_lateness(const struct port *port)
{
	return port->total_lateness / max_u64(port->consumed, 1);
}

int main(int argc, char **argv)
{
	struct port ports[2];
	uint64_t delay, mbits = 0, queue = 0;

	if ((argc != 4 && argc != 6) || !braid_parse_duration(argv[3], 0, &delay) ||
	    (argc == 6 &&
	     !(braid_parse_number(argv[4], &mbits) && braid_parse_size(argv[5], &queue))))
		errx(2, "usage: delay_line INTERFACE INTERFACE ONE_WAY_DELAY [MBITS QUEUE_BYTES]");
	ports[0] = open_port(argv[1], delay);
	ports[1] = open_port(argv[2], delay);
	ports[0].mbits = mbits;
	ports[0].queue = queue;
	/* The default slack would add up to 50 us in each direction. */
	prctl(PR_SET_TIMERSLACK, 1UL);
	for (int i = 0; i < 2; i++) {
		ports[i].output_fd = ports[!i].fd;
		if (braid_start_thread(&ports[i].thread, run, &ports[i]))
			errx(1, "cannot start a thread");
	}
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		;
	for (int i = 0; i < 2; i++) {
		pthread_cancel(ports[i].thread);
		pthread_join(ports[i].thread, NULL);
	}
	printf("%" PRIu64 " %" PRIu64 "\n", drops(&ports[0]) + drops(&ports[1]),
	       mean_lateness(&ports[0]) + mean_lateness(&ports[1]));
	return 0;
}
