// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Bulk traffic for the tests in tests/network and for benchmarks/flows.py. Rank 0 receives. */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/parse.h"
#include "util/system.h"
#include "benchmarks/speed/stock_rmem.h"
#include "tests/harness/message.h"
#include "tests/harness/oob.h"

#define FLOW_SIZE (128 * KIB)
#define DEFAULT_OUTSTANDING 32
#define MAX_OUTSTANDING 512
#define LAST 1 /* the remote CQ data of a flow's last message */

#define INCAST_SENDERS 8
#define INCAST_MESSAGES 16

static bool buffers_limited;
static unsigned int clamped_rcvbufs;

/*
 * Intercepts the provider's calls. A program's definition comes before that of an LD_PRELOAD
 * library, so this one calls the next, or stock_rmem.so would have no effect here.
 */
__attribute__((visibility("default"))) int setsockopt(int fd, int level, int optname,
						      const void *optval, socklen_t optlen)
{
	typeof(setsockopt) *next = dlsym(RTLD_NEXT, "setsockopt");
	const void *applied = buffers_limited ? stock_optval(level, optname, optval) : optval;

	if (applied != optval && optname == SO_RCVBUF)
		clamped_rcvbufs++;
	return next(fd, level, optname, applied, optlen);
}

static struct endpoint *open_blocking_endpoint(void)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct endpoint *self = endpoint_prepare_with_cq(open_mpi_hints(), &cq_attr);

	ASSERT_OK(fi_enable(self->ep));
	return self;
}

/*
 * Blocks instead of polling, since on a busy machine a polling process loses whole time slices
 * while a blocked one is woken at once.
 */
static struct op *wait_blocking(struct endpoint *self, struct op *op)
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
			ASSERT_EQUAL(count, -FI_EAGAIN);
		}
	}
	return op;
}

static struct message flow_message(uint64_t n, bool last)
{
	return MESSAGE(.size = FLOW_SIZE, .seed = n, .tag = n, .data = last ? LAST : 0);
}

static size_t outstanding_messages(void)
{
	const char *text = getenv("FLOW_OUTSTANDING");
	uint64_t count = DEFAULT_OUTSTANDING;

	if (text && (!braid_parse_number(text, &count) || !count || count > MAX_OUTSTANDING))
		fail("FLOW_OUTSTANDING=%s is not a number from 1 to %d", text, MAX_OUTSTANDING);
	return count;
}

static void send_flow(struct endpoint *self, const struct name *peer)
{
	struct op *outstanding[MAX_OUTSTANDING] = { NULL };
	size_t depth = outstanding_messages();
	bool last = false;

	for (uint64_t n = 0; !last; n++) {
		struct op **op = &outstanding[n % depth];

		if (*op)
			expect_sent(wait_blocking(self, *op));
		last = !access("stop", F_OK);
		*op = post_send(self, peer, flow_message(n, last));
	}
	for (size_t i = 0; i < depth && outstanding[i]; i++)
		expect_sent(outstanding[i]);
}

static void receive_flow(struct endpoint *self)
{
	const struct wanted any = { .size = FLOW_SIZE, .ignore = ANY_TAG };
	int arrivals = open("arrivals", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	struct op *outstanding[MAX_OUTSTANDING];
	size_t depth = outstanding_messages();
	bool last = false;

	ASSERT(arrivals >= 0);
	for (size_t i = 0; i < depth; i++)
		outstanding[i] = post_receive(self, any);
	for (uint64_t n = 0; !last; n++) {
		struct op **op = &outstanding[n % depth];

		wait_blocking(self, *op);
		ASSERT(dprintf(arrivals, "%" PRIu64 " %zu\n", braid_now(), (*op)->result.len) > 0);
		last = (*op)->result.flags & FI_REMOTE_CQ_DATA;
		expect_message(*op, flow_message(n, last));
		*op = post_receive(self, any);
	}
	close(arrivals);
}

/*
 * Runs until a file named "stop" appears in the current directory. For each message, the receiver
 * appends a line to "arrivals" there: the monotonic time in nanoseconds, and the size.
 * FLOW_OUTSTANDING in the environment sets how many messages each end keeps posted.
 */
TEST(flow_arrives_whole_and_in_order)
{
	struct endpoint *self = open_blocking_endpoint();
	struct name peer = swap_names(self);

	if (my_rank())
		send_flow(self, &peer);
	else
		receive_flow(self);
	meet("end");
}

/* These sizes give packets that fit an MTU of 1,500, but perhaps not a tunnel's. */
TEST(sizes_around_one_packet_arrive)
{
	struct endpoint *self = open_blocking_endpoint();
	struct name peer = swap_names(self);

	for (size_t size = 1500; size >= 1000; size -= 10) {
		struct message message = MESSAGE(.size = size, .seed = size);
		struct op *receive = post_receive(self, just(message));

		expect_sent(post_send(self, &peer, message));
		expect_message(receive, message);
	}
	meet("end");
}

/* The small messages are eager, and the large ones go by rendezvous. */
static struct message incast_message(int rank, int n)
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
		sends[n] = post_send(self, &receiver, incast_message(my_rank(), n));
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
			receives[rank][n] = post_receive(self, just(incast_message(rank, n)));
		look_up(rank, "ready", &token, sizeof(token));
	}
	/* Publishing the name starts all the senders at once. */
	publish("name", &self->name, sizeof(self->name));
	for (int rank = 1; rank <= INCAST_SENDERS; rank++) {
		for (int n = 0; n < INCAST_MESSAGES; n++)
			expect_message(receives[rank][n], incast_message(rank, n));
		look_up(rank, "done", &token, sizeof(token));
	}
}

TEST(incast_into_a_small_socket_arrives_whole)
{
	struct endpoint *self;

	buffers_limited = true;
	self = endpoint_open();
	ASSERT(clamped_rcvbufs);
	if (my_rank())
		send_incast(self);
	else
		receive_incast(self);
}
