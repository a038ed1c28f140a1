// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Bulk traffic for tests/test_paths.py and benchmarks/multipath. Rank 0 receives. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/system.h"
#include "tests/programs/harness/message.h"
#include "tests/programs/harness/ranks.h"

#define FLOW_SIZE (128 * KIB)
#define FLOW_WINDOW 32
#define LAST 1 /* as remote CQ data */

#define INCAST_SENDERS 8
#define INCAST_MESSAGES 16
#define OLD_BUFFER_LIMIT (208 * KIB)

static bool buffers_limited;
static unsigned int receive_buffers_cut;

/*
 * net.core.rmem_max and wmem_max belong to the whole machine, not to a namespace. All
 * that they do is cut down what is asked for here, and the provider's calls come to us.
 */
__attribute__((visibility("default"))) int setsockopt(int fd, int level, int optname,
						      const void *optval, socklen_t optlen)
{
	static const int limit = OLD_BUFFER_LIMIT;

	if (buffers_limited && level == SOL_SOCKET &&
	    (optname == SO_RCVBUF || optname == SO_SNDBUF) && *(const int *)optval > limit) {
		optval = &limit;
		receive_buffers_cut += optname == SO_RCVBUF;
	}
	return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}

static struct endpoint *open_sleeper(void)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct endpoint *self = endpoint_prepare_with_cq(open_mpi_hints(), &cq_attr);

	must(fi_enable(self->ep));
	return self;
}

/* On a busy machine a poller loses whole time slices, where a sleeper is woken at once. */
static struct op *sleep_on(struct endpoint *self, struct op *op)
{
	while (!op->done) {
		struct fi_cq_err_entry result = { 0 };
		ssize_t count = fi_cq_sread(self->cq, &result, 1, NULL, -1);

		if (count == 1) {
			struct op *finished = result.op_context;

			finished->result = result;
			finished->done = true;
		} else if (count == -FI_EAVAIL) {
			progress();
		} else {
			require_equal(count, -FI_EAGAIN);
		}
	}
	return op;
}

static struct message nth_of_flow(uint64_t n, bool last)
{
	return MESSAGE(.size = FLOW_SIZE, .seed = n, .tag = n, .data = last ? LAST : 0);
}

static void send_flow(struct endpoint *self, const struct name *peer)
{
	struct op *window[FLOW_WINDOW] = { NULL };
	bool last = false;

	for (uint64_t n = 0; !last; n++) {
		struct op **op = &window[n % FLOW_WINDOW];

		if (*op)
			expect_sent(sleep_on(self, *op));
		last = !access("stop", F_OK);
		*op = post_send(self, peer, nth_of_flow(n, last));
	}
	for (size_t i = 0; i < FLOW_WINDOW && window[i]; i++)
		expect_sent(window[i]);
}

static void receive_flow(struct endpoint *self)
{
	const struct wanted any = { .room = FLOW_SIZE, .ignore = ANY_TAG };
	int arrivals = open("arrivals", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	struct op *window[FLOW_WINDOW];
	bool last = false;

	require(arrivals >= 0);
	for (size_t i = 0; i < FLOW_WINDOW; i++)
		window[i] = post_receive(self, any);
	for (uint64_t n = 0; !last; n++) {
		struct op **op = &window[n % FLOW_WINDOW];

		sleep_on(self, *op);
		require(dprintf(arrivals, "%" PRIu64 " %zu\n", braid_now(), (*op)->result.len) > 0);
		last = (*op)->result.flags & FI_REMOTE_CQ_DATA;
		expect_message(*op, nth_of_flow(n, last));
		*op = post_receive(self, any);
	}
	close(arrivals);
}

/*
 * Goes on until a file named "stop" appears in the current folder. Each message
 * adds a line to "arrivals" there: the monotonic clock's nanoseconds, and its size.
 */
PROMISE(flow_arrives_whole_and_in_order)
{
	struct endpoint *self = open_sleeper();
	struct name peer = swap_names(self);

	if (my_rank())
		send_flow(self, &peer);
	else
		receive_flow(self);
	meet("end");
}

/* Senders push the small ones, and the receiver pulls the large. */
static struct message nth_of_incast(int rank, int n)
{
	uint64_t number = (uint64_t)rank * INCAST_MESSAGES + n;

	return MESSAGE(.size = n % 2 ? 512 * KIB : 48 * KIB, .seed = number, .tag = number);
}

static void send_incast(struct endpoint *self)
{
	struct op *sends[INCAST_MESSAGES];
	struct name receiver;

	publish("ready", "", 1);
	look_up(0, "name", &receiver, sizeof(receiver));
	for (int n = 0; n < INCAST_MESSAGES; n++)
		sends[n] = post_send(self, &receiver, nth_of_incast(my_rank(), n));
	for (int n = 0; n < INCAST_MESSAGES; n++)
		expect_sent(sends[n]);
	publish("done", "", 1);
}

static void receive_incast(struct endpoint *self)
{
	struct op *receives[1 + INCAST_SENDERS][INCAST_MESSAGES];
	char token;

	for (int rank = 1; rank <= INCAST_SENDERS; rank++) {
		for (int n = 0; n < INCAST_MESSAGES; n++)
			receives[rank][n] = post_receive(self, just(nth_of_incast(rank, n)));
		look_up(rank, "ready", &token, sizeof(token));
	}
	publish("name", &self->name, sizeof(self->name)); /* which starts them all at once */
	for (int rank = 1; rank <= INCAST_SENDERS; rank++) {
		for (int n = 0; n < INCAST_MESSAGES; n++)
			expect_message(receives[rank][n], nth_of_incast(rank, n));
		look_up(rank, "done", &token, sizeof(token));
	}
}

PROMISE(incast_into_a_small_socket_arrives_whole)
{
	struct endpoint *self;

	buffers_limited = true;
	self = endpoint_open();
	require(receive_buffers_cut);
	if (my_rank())
		send_incast(self);
	else
		receive_incast(self);
}
